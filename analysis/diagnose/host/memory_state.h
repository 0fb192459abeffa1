// The host's memory around the moment at which a process died.
#pragma once

#include "analysis/diagnose/host/origin.h"

namespace gpurewind::analysis {

struct HostMemory {
  struct Holder {
    int32_t pid = 0;
    int64_t proportional = 0;
    std::optional<int64_t> unshared;
  };
  struct Limit {
    std::string_view cgroup;
    int64_t limit = 0;
    std::optional<int64_t> usage;
    std::optional<int64_t> cache;
    bool was_reached = false;
  };

  std::vector<Holder> holders;  // largest first, when their sum was highest
  int64_t held = 0;
  Time time = 0;
  std::optional<Limit> limit;  // the one that the job was nearest to
  std::optional<int64_t> machine_total;
  std::optional<int64_t> machine_available;

  bool MachineWasFull() const;
  bool WasTight() const { return MachineWasFull() || (limit && limit->was_reached); }
};

HostMemory HostMemoryAt(const HostEvidence& outside, Time death);

enum class OomKill {
  kUnknown,  // the counter could not be read
  kNo,
  kYes,              // the kill count of the job's cgroup rose as this process died
  kPerhapsAnothers,  // it rose, and a process outside the job may account for that
};

OomKill WasOomKilled(const Origin& origin);

// Lines on the limit and on the largest holders, and the same as figures.
void DescribeHostMemory(const HostEvidence& outside, const HostMemory& memory, Verdict& verdict);

}  // namespace gpurewind::analysis
