#include "trace/derived/whole_run.h"

#include <algorithm>

#include "base/lists/trend_names.h"

namespace gpurewind::inline trace {

bool IsWindow(const ProcessInfo& process) {
  return std::ranges::count(process.gaps, GapKind::Trimmed, &Gap::kind) > 0;
}

SummaryPeaks PeaksInSummary(const ProcessInfo& process, const Names& names, MemoryLayer layer,
                            int16_t device) {
  const bool is_pinned = layer == MemoryLayer::FrameworkPinned;
  const auto peak_of = [&](std::string_view name) {
    int64_t peak = 0;
    for (const Trend& point : process.trends) {
      if ((is_pinned || point.device == device) && names[point.name] == name) {
        peak = std::max(peak, point.value);
      }
    }
    return peak;
  };
  if (layer == MemoryLayer::Framework) {
    const int64_t requested = peak_of(trend::kFrameworkPeak);
    return {requested, std::max(requested, peak_of(trend::kFrameworkReserved))};
  }
  // All that is requested is reserved, and the summary says no more of these layers.
  const int64_t requested = peak_of(is_pinned ? trend::kPinnedPeak : trend::kDriverPeak);
  return {requested, requested};
}

}  // namespace gpurewind::inline trace
