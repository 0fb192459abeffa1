#include "analysis/report/survey.h"

#include "trace/derived/whole_run.h"

namespace gpurewind {
namespace {

void AddTables(const Trace& trace, Survey& survey) {
  for (DeviceFigures& figures : FiguresOf(trace)) {
    std::vector<MemoryOwner> owners =
        OwnersAtPeak(trace.processes[figures.process], trace.names, figures.device.ordinal);
    survey.devices.push_back({std::move(figures), std::move(owners)});
  }
  for (Index index = 0; index < trace.processes.size(); ++index) {
    const Process& process = trace.processes[index];
    if (const MemorySeries pinned = PinnedMemory(process); pinned.requested) {
      const SummaryPeaks whole =
          PeaksInSummary(process, trace.names, MemoryLayer::FrameworkPinned, kNoDevice);
      PinnedPeaks& peaks =
          survey.pinned.emplace_back(index, std::max(pinned.requested->Peak(), whole.requested),
                                     PeakOf(pinned.awaiting), PeakOf(pinned.reserved));
      if (peaks.reserved) peaks.reserved = std::max(*peaks.reserved, whole.reserved);
    }
    for (const Range& range : process.ranges) {
      if (range.kind != RangeKind::Paced) continue;
      ++survey.paced_waits;
      survey.overdue_waits += range.status != 0 ? 1 : 0;
    }
  }
  if (const std::optional<Interval> span = Span(trace)) Widen(survey.span, span->start, span->end);
}

void DigestUpTo(const Trace& trace, size_t end, std::vector<Digest>& digests) {
  while (digests.size() < end) digests.push_back(DigestOf(trace, trace.processes[digests.size()]));
}

}  // namespace

void Survey::AddProcess(const Trace& trace, Index process) {
  tables_were_dropped = true;
  AddTables(trace, *this);
  DigestUpTo(trace, process + 1, digests);
}

void Survey::Finish(const Trace& trace) {
  if (!tables_were_dropped) AddTables(trace, *this);
  DigestUpTo(trace, trace.processes.size(), digests);
}

}  // namespace gpurewind
