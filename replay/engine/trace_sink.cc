#include "replay/engine/trace_sink.h"

#include <algorithm>
#include <cmath>

namespace gpurewind::replay {
namespace {

// Carries a recorded moment into the replay, by its distance from the nearest calls of its thread.
class TimeMap {
 public:
  void Add(Time recorded, Time replayed) {
    if (recorded != kNever && replayed != kNever) anchors_.emplace_back(recorded, replayed);
  }

  Time operator()(Time time) const {
    if (anchors_.empty() || time == kNever) return time;
    const auto next = std::ranges::lower_bound(anchors_, time, {}, &std::pair<Time, Time>::first);
    const auto& [recorded, replayed] = next == anchors_.begin() ? *next : *std::prev(next);
    const Time moved = std::clamp<Time>(replayed + (time - recorded), 0, kMaxValue);
    if (next == anchors_.end()) return moved;
    return next->first == time ? next->second : std::min(moved, next->second);
  }

 private:
  std::vector<std::pair<Time, Time>> anchors_;
};

}  // namespace

TraceSink::TraceSink(const ProcessPlan& plan, bool keeps_blocks)
    : plan_(plan),
      recorded_(*plan.process),
      keeps_blocks_(keeps_blocks),
      result_{{.pid = recorded_.pid,
               .parent = recorded_.parent,
               .rank = recorded_.rank,
               .start = recorded_.start,
               .host = recorded_.host,
               .command = recorded_.command,
               .facts = recorded_.facts,
               .devices = recorded_.devices,
               .streams = recorded_.streams,
               .threads = recorded_.threads,
               .communicators = recorded_.communicators}},
      calls_(recorded_.calls),
      works_(plan.order.works.size(), {kNever, kNever}) {
  for (Call& call : calls_) call.start = call.end = kNever;
  if (keeps_blocks) result_.memory.reserve(recorded_.memory.size() * 9 / 8);
}

std::vector<Index> TraceSink::KeepCalls() {
  std::vector<Index> moved_to(calls_.size(), kNoIndex);
  Index kept = 0;
  for (Index call = 0; call < calls_.size(); ++call) {
    if (calls_[call].start == kNever) continue;
    moved_to[call] = kept;
    calls_[kept++] = calls_[call];
  }
  calls_.resize(kept);
  result_.calls = std::move(calls_);
  return moved_to;
}

std::vector<Index> TraceSink::KeepOperations(const std::vector<Index>& call_moved_to) {
  std::vector<Index> moved_to(recorded_.operations.size(), kNoIndex);
  result_.operations.reserve(recorded_.operations.size());
  for (Index index = 0; index < works_.size(); ++index) {
    const auto [start, end] = works_[index];
    const QueueEntry& work = plan_.order.works[index];
    if (end == kNever) continue;
    // A graph's nodes keep their places within it.
    const double stretch = static_cast<double>(end - start) /
                           static_cast<double>(std::max<Time>(work.end - work.start, 1));
    const auto place = [&](Time time) -> Time {
      if (time >= work.end) return end;
      return start + std::llround(static_cast<double>(time - work.start) * stretch);
    };
    for (Index node = 0; node < work.operation_count; ++node) {
      Operation operation = recorded_.operations[work.first_operation + node];
      operation.start = node == 0 ? start : place(operation.start);
      operation.end = std::max<Time>(place(operation.end), operation.start);
      if (operation.call != kNoIndex) operation.call = call_moved_to[operation.call];
      if (operation.timing == Timing::Measured) operation.timing = Timing::Simulated;
      moved_to[work.first_operation + node] = static_cast<Index>(result_.operations.size());
      result_.operations.push_back(operation);
    }
  }
  return moved_to;
}

// Returns the recorded time up to which the replay got.
Time TraceSink::KeepRanges(bool complete) {
  std::vector<TimeMap> threads(recorded_.threads.size());
  Time recorded_until = complete ? kNever : plan_.host.start;
  for (Index call = 0; call < calls_.size(); ++call) {
    if (calls_[call].start == kNever) continue;
    threads[calls_[call].thread].Add(recorded_.calls[call].start, calls_[call].start);
    threads[calls_[call].thread].Add(recorded_.calls[call].end, calls_[call].end);
    recorded_until = std::max(recorded_until, recorded_.calls[call].start);
  }
  for (Range range : recorded_.ranges) {
    if (range.kind == RangeKind::Paced || range.start > recorded_until) continue;
    const TimeMap& map = threads[range.thread];
    range.end = range.end > recorded_until ? kNever : std::max(map(range.start), map(range.end));
    range.start = map(range.start);
    result_.ranges.push_back(range);
  }
  return recorded_until;
}

Process TraceSink::Finish(Time last, bool complete) && {
  const Time recorded_until = KeepRanges(complete);
  const std::vector<Index> operations = KeepOperations(KeepCalls());
  for (Collective collective : recorded_.collectives) {
    if (collective.time > recorded_until) continue;
    if (collective.operation != kNoIndex) collective.operation = operations[collective.operation];
    if (collective.operation != kNoIndex) {
      collective.time = result_.IssueTime(result_.operations[collective.operation]);
    }
    result_.collectives.push_back(collective);
  }
  for (const Gap& gap : recorded_.gaps) {
    result_.gaps.push_back({plan_.host.start, kNever, gap.count, gap.reason, gap.kind});
  }
  result_.end = plan_.EndOfReplay(last, complete);
  return std::move(result_);
}

}  // namespace gpurewind::replay
