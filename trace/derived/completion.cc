#include "trace/derived/completion.h"

#include <algorithm>
#include <map>

#include "trace/derived/stream_order.h"

namespace gpurewind::inline trace {

std::vector<Time> KnownEnds(const Process& process) {
  const auto is_estimated = [](const Operation& operation) {
    return operation.timing == Timing::Estimated;
  };
  std::vector<Time> ends;
  ends.reserve(process.operations.size());
  for (const Operation& operation : process.operations) {
    ends.push_back(is_estimated(operation) ? kNever : operation.end);
  }
  if (std::ranges::none_of(process.operations, is_estimated)) return ends;

  const StreamOrder order = FindStreamOrder(process);
  std::vector<Time> finished(order.works.size(), kNever);
  const auto bound = [&](Index work, Time time) {
    finished[work] = std::min(finished[work], time);
  };
  for (Index call = 0; call < process.calls.size(); ++call) {
    for (const Index work : order.awaited[call]) bound(work, process.calls[call].end);
  }
  std::map<Index, std::vector<Index>> launched;  // by stream
  for (Index index = 0; index < order.works.size(); ++index) {
    const QueueEntry& work = order.works[index];
    if (!work.estimated) bound(index, work.end);
    if (work.call == kNoIndex) continue;
    const Call& call = process.calls[work.call];
    if (call.end != kNever) launched[work.stream].push_back(index);
    if (Has(call.flags, CallFlag::WaitsForItself)) bound(index, call.end);
  }
  for (const Progress& progress : process.progress) {
    const std::vector<Index>& works = launched[progress.stream];
    const auto after = std::ranges::upper_bound(works, progress.issued_by, {}, [&](Index work) {
      return process.calls[order.works[work].call].end;
    });
    if (after != works.begin()) bound(*std::prev(after), progress.time);
  }
  for (auto index = static_cast<Index>(order.works.size()); index-- > 0;) {
    const QueueEntry& work = order.works[index];
    for (const Index earlier : order.before[index]) {
      bound(earlier, work.estimated ? finished[index] : work.start);
    }
    for (Index node = work.first_operation; node < work.first_operation + work.operation_count;
         ++node) {
      if (ends[node] == kNever) ends[node] = finished[index];
    }
  }
  return ends;
}

bool HasAllDeviceTimes(const Process& process) {
  return std::ranges::any_of(
             process.operations,
             [](const Operation& one) { return one.timing != Timing::Estimated; }) &&
         std::ranges::none_of(process.gaps, [](const Gap& gap) {
           return gap.kind == GapKind::NoDeviceTimes || gap.kind == GapKind::DroppedActivities;
         });
}

}  // namespace gpurewind::inline trace
