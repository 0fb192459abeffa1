// What a process's standard error says of how it ended. A job can catch an error and die of another
// a moment later, which its CUDA calls alone do not show.
#pragma once

#include "analysis/diagnose/job.h"

namespace gpurewind::analysis {

enum class Trouble { kMemory, kLibrary, kPeers };

enum class FinalError {
  kNone,
  kName,  // its last uncaught exception is about that trouble
  kNameOther,
};

// Of what it printed from `since` on.
FinalError FinalErrorOn(const Job& job, const Member& member, Trouble trouble, Time since);

// Whether a failed call that the process did no more work after is also what it ended of.
bool DiedOf(const Job& job, const Member& member, Trouble trouble, Time time);

}  // namespace gpurewind::analysis
