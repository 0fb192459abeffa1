// What a process is doing and holding, from /proc.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "recorder/job_contract.h"

namespace gpurewind::recorder {

struct ProcessStatus {
  std::string name;
  char state = 0;
  pid_t parent = 0;
  pid_t group = 0;
  Time cpu = 0;  // with that of the children that it has reaped
  int64_t resident = 0;
  // As wait(2) gives it, for a process that has died and has not been reaped.
  std::optional<int> wait_status;
};

// From the text of a process's or a thread's `stat`.
std::optional<ProcessStatus> ParseStatus(std::string_view stat);
std::optional<ProcessStatus> StatusOf(pid_t pid);
bool IsBelow(pid_t pid, pid_t ancestor);

// A death that is noticed now, from what wait(2) gives.
ProcessNotice EndOf(pid_t pid, int wait_status);

struct ProcessMemory {
  int64_t proportional = 0;
  int64_t unshared = 0;
};

// From the text of `smaps` or `smaps_rollup`. Mapped files, which the kernel can drop, are left
// out where it tells them apart, as Linux does from 5.3 on.
std::optional<ProcessMemory> ParseMemory(std::string_view smaps);
// The kernel walks the process's page tables for this: milliseconds for each gibibyte.
std::optional<ProcessMemory> MemoryOf(pid_t pid);

struct ProcessTraffic {
  int64_t read = 0;
  int64_t written = 0;
  int64_t writes = 0;  // calls
};

// From the text of a process's or a thread's `io`.
std::optional<ProcessTraffic> ParseTraffic(std::string_view io);
std::optional<ProcessTraffic> TrafficOf(pid_t pid);

}  // namespace gpurewind::recorder
