// Takes the stacks of running processes from outside: Python's by py-spy, native ones by elfutils.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <vector>

#include "recorder/supervisor/watch/evidence_log.h"

namespace gpurewind {

enum class StackDepth {
  kPython,  // only reads the process's memory
  kNative,  // as well: stops each thread for a moment, as a debugger would
};

// Tells `log` what could not be read.
std::vector<ThreadStacks> TakeStacks(const std::vector<pid_t>& pids, StackDepth depth,
                                     const std::atomic<bool>& cancel, EvidenceLog& log);

}  // namespace gpurewind
