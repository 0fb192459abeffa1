// Takes the stacks of running processes from outside: Python's by py-spy, native ones by elfutils.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <vector>

#include "recorder/supervisor/watch/evidence_log.h"

namespace gpurewind::recorder {

enum class StackDepth {
  kPython,           // only reads the process's memory
  kWithoutStopping,  // as well, and only by reading: the native stacks of threads that sleep
  // As well: stops threads for a moment, as a debugger would. A system call that has only just
  // begun may then fail, so this is for a process that is about to be ended.
  kNative,
};

// Tells `log` what could not be read.
std::vector<ThreadStacks> TakeStacks(const std::vector<pid_t>& pids, StackDepth depth,
                                     const std::atomic<bool>& cancel, EvidenceLog& log);

}  // namespace gpurewind::recorder
