// All that a report needs from a trace's long tables. It can be gathered one process at a time, so
// a report takes the memory of one rank however many there are.
#pragma once

#include <optional>
#include <vector>

#include "analysis/diagnose/process_summary.h"
#include "trace/derived/device_stats.h"
#include "trace/derived/memory_owners.h"
#include "trace/derived/series.h"

namespace gpurewind {

struct DeviceSurvey : DeviceFigures {
  std::vector<MemoryOwner> owners_at_peak;
};

struct PinnedPeaks {
  Index process;
  std::optional<int64_t> requested;
  std::optional<int64_t> awaiting;
  std::optional<int64_t> reserved;
};

struct Survey {
  // While this is the only process that has its long tables, which are then dropped.
  void AddProcess(const Trace& trace, Index process);
  // Call last. Takes in all processes, if none was added.
  void Finish(const Trace& trace);

  bool tables_were_dropped = false;
  std::vector<Digest> digests;  // by process
  std::vector<DeviceSurvey> devices;
  std::vector<PinnedPeaks> pinned;
  std::optional<Interval> span;
  // How often a queue limit held the job back, and how often it gave up at the deadline.
  int64_t paced_waits = 0;
  int64_t overdue_waits = 0;
};

}  // namespace gpurewind
