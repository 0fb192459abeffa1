// What the summary of a long run says of the part whose events were dropped.
#pragma once

#include "trace/model/trace.h"

namespace gpurewind::inline trace {

// Whether only the latest window of the process is here: --max-disk or --last dropped the rest.
bool IsWindow(const ProcessInfo& process);

// Each is 0 if the summary has none.
struct SummaryPeaks {
  int64_t requested = 0;
  int64_t reserved = 0;
};

// Of the layer whose requests stand for that device, or of the framework's pinned memory.
SummaryPeaks PeaksInSummary(const ProcessInfo& process, const Names& names, MemoryLayer layer,
                            int16_t device);

}  // namespace gpurewind::inline trace
