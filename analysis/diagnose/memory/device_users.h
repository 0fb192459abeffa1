#pragma once

#include "analysis/diagnose/job.h"

namespace gpurewind::analysis {

struct Tenant {
  std::string label;  // "rank 3", or "pid 77 (python)"
  std::optional<int32_t> pid;
  const Member* member = nullptr;  // null if it is no part of the job
  int64_t bytes = 0;
};

// Who else held memory on a process's device at one moment.
struct DeviceUsers {
  std::vector<Tenant> others;  // largest first
  // What NVML said of the process itself, with its context; and of pids that nobody could place.
  std::optional<int64_t> own;
  int64_t unattributed = 0;
  std::optional<int64_t> total;
  std::optional<int64_t> used;

  bool was_watched() const { return used.has_value(); }
};

DeviceUsers DeviceUsersAt(const Job& job, const Member& member, int16_t device, Time time);

// Empty if the trace does not give it.
std::string_view UuidOf(const Job& job, const Member& member, int16_t device);

}  // namespace gpurewind::analysis
