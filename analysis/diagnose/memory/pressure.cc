#include "analysis/diagnose/memory/pressure.h"

#include <algorithm>

#include "analysis/diagnose/memory/thresholds.h"
#include "trace/derived/series.h"
#include "trace/derived/steps.h"
#include "trace/derived/whole_run.h"

namespace gpurewind::analysis {
namespace {

// It saves following every block of a job whose level is steady.
bool Rises(const Series& live, std::span<const Time> steps) {
  return std::ssize(steps) > 2 * kMinRoundsOfLeak &&
         live.At(steps[steps.size() / 4]) < live.At(steps[steps.size() / 2]) &&
         live.At(steps[steps.size() / 2]) < live.At(steps.back());
}

}  // namespace

std::vector<Pressure> PressureOf(const Process& process, const Names& names) {
  const std::vector<Time> steps = MarkedStepStarts(process);
  std::vector<Pressure> all;
  for (const Device& device : process.devices) {
    if (device.total_memory <= 0 || process.calls.empty()) continue;
    const MemorySeries series = DeviceMemory(process, device.ordinal);
    if (!series.requested) continue;
    Pressure pressure{device.ordinal, std::min(device.total_memory, kMaxBlock),
                      series.requested->Peak(), PeakOf(series.awaiting).value_or(0)};
    if (Rises(*series.requested, steps) || (IsWindow(process) && !steps.empty())) {
      // An interpreter that exits frees what leaked, too.
      const bool has_framework = HasFrameworkMemory(process, device.ordinal);
      const MemoryEvent end{.time = steps.back(),
                            .device = device.ordinal,
                            .layer = has_framework ? MemoryLayer::Framework : MemoryLayer::Direct};
      const BlockHistory history(process, [&](const MemoryEvent& event) {
        return event.time < end.time && event.device == end.device &&
               CountsOnDevice(event, has_framework);
      });
      pressure.growth = FindGrowth(process, names, LifetimesOf(history, names), end);
    }
    if (pressure.growth.kind == Growth::Kind::kEachStep || pressure.peak_awaiting > 0)
      all.push_back(std::move(pressure));
  }
  return all;
}

}  // namespace gpurewind::analysis
