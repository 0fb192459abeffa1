// Runs the supervisor's own helper programs beside the job, and collects what they print.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <filesystem>
#include <string>
#include <vector>

#include "schema/records.h"

namespace gpurewind {

using CommandLine = std::vector<std::string>;

struct HelperOutput {
  std::string out;
  std::string err;
};

// In ../lib/gpurewind from this executable, else on PATH. Empty if it is in neither.
std::filesystem::path FindHelper(std::string_view name);

// Runs a few at a time, and kills any that takes longer than `limit`, or all once `cancel` is set.
// There are no exit codes, because the supervisor's main thread reaps every child.
std::vector<HelperOutput> RunHelpers(const std::vector<CommandLine>& commands, Time limit,
                                     const std::atomic<bool>& cancel);

// Helpers are children of the supervisor, and no part of the job. True also for a recent one.
bool IsHelper(pid_t pid);

}  // namespace gpurewind
