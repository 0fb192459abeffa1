// Runs the supervisor's own helper programs beside the job, and collects what they print.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <filesystem>
#include <string>
#include <vector>

#include "schema/records.h"

namespace gpurewind::recorder {

using CommandLine = std::vector<std::string>;

struct HelperOutput {
  std::string out;
  std::string err;
};

// In ../lib/gpurewind from this executable, else on PATH. Empty if it is in neither.
std::filesystem::path FindHelper(std::string_view name);

// Starts the one process that the job need admit as its tracer, and gives its pid, or 0. Helpers
// that may trace are its children from then on. Call it before the job starts.
pid_t StartTracerParent();

enum class HelperRights { kNone, kMayTrace };

// Runs a few at a time, and kills any that takes longer than `limit`, or all once `cancel` is set.
// There are no exit codes, because the supervisor's main thread reaps every child.
std::vector<HelperOutput> RunHelpers(const std::vector<CommandLine>& commands, Time limit,
                                     const std::atomic<bool>& cancel,
                                     HelperRights rights = HelperRights::kNone);

// Helpers are children of the supervisor, and no part of the job. True also for a recent one.
bool IsHelper(pid_t pid);

}  // namespace gpurewind::recorder
