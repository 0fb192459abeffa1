#include "replay/engine/host_program.h"

#include <algorithm>
#include <queue>

#include "replay/engine/step_linker.h"
#include "replay/trace/tables.h"

namespace gpurewind {
namespace {

// A launch is taken to have stalled if it was this much slower than most, with this much queued.
constexpr int64_t kNearlyFull = 850;
constexpr Time kStallFactor = 3;
constexpr size_t kFewestStalls = 20;
// A start this much later than its usual latency or gap has a cause that the trace does not show.
constexpr Time kUnexplained = 10'000;
constexpr Time kLongestUsualGap = 4'000;

int64_t Median(std::vector<int64_t> values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + values.size() / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

Time EndOrStart(const Call& call) { return call.end == kNever ? call.start : call.end; }

class Builder {
 public:
  Builder(const Process& process, const Names& names, const StreamOrder& order)
      : process_(process),
        names_(names),
        order_(order),
        costs_(MakeRows<Time>(process.calls.size())) {}

  HostProgram Build(const std::vector<bool>& serves_allocator) && {
    for (Index call = 0; call < process_.calls.size(); ++call) costs_[call] = CostOf(call);
    EraseStalls();
    TimeWorks();
    ListSteps(serves_allocator);
    return std::move(program_);
  }

 private:
  // When the call had nothing more to wait for before it could issue its work.
  Time ReadyTime(Index index) const {
    const Call& call = process_.calls[index];
    Time ready = call.start;
    for (const Index work : order_.awaited[index]) ready = std::max(ready, order_.works[work].end);
    return std::min(ready, EndOrStart(call));
  }

  Time CostOf(Index index) const { return EndOrStart(process_.calls[index]) - ReadyTime(index); }

  // Time spent on a full driver queue is waiting, so it is taken out, and the depth at which it
  // happened becomes the limit.
  void EraseStalls() {
    std::vector<int64_t> launch_costs;
    ReserveRows(launch_costs, order_.works.size());
    for (const Work& work : order_.works) {
      if (work.call != kNoIndex) launch_costs.push_back(costs_[work.call]);
    }
    const Time usual_cost = Median(std::move(launch_costs));

    std::vector<std::priority_queue<Time, std::vector<Time>, std::greater<>>> unfinished(
        process_.streams.size());
    std::vector<Index> stalled;
    std::vector<int64_t> stall_depths;
    int64_t deepest = 0;
    for (const Work& work : order_.works) {
      auto& ends = unfinished[work.stream];
      ends.push(work.end);
      if (work.call == kNoIndex) continue;
      const Call& call = process_.calls[work.call];
      while (!ends.empty() && ends.top() <= EndOrStart(call)) ends.pop();
      const auto depth = static_cast<int64_t>(ends.size());
      deepest = std::max(deepest, depth);
      if (depth >= kNearlyFull && costs_[work.call] / kStallFactor > usual_cost &&
          !Has(call.flags, CallFlag::WaitsForItself)) {
        stalled.push_back(work.call);
        stall_depths.push_back(depth);
      }
    }
    const int64_t limit = Median(std::move(stall_depths));
    // Slow launches far below the deepest queue were slow for some other reason.
    if (stalled.size() < kFewestStalls || limit * 5 < deepest * 4) {
      if (deepest > kUsualDriverQueue) program_.driver_queue = 0;
      return;
    }
    program_.driver_queue = limit;
    for (const Index call : stalled) {
      program_.recorded_stall += std::exchange(costs_[call], usual_cost) - usual_cost;
    }
  }

  Time CostBeforeIssue(const Work& work) const {
    if (work.call == kNoIndex) return 0;
    return Has(process_.calls[work.call].flags, CallFlag::WaitsForItself) ? 0 : costs_[work.call];
  }

  // Each work keeps whichever of its latency and its gap decided its start, and gets the usual
  // value for the other, which the recording did not show.
  void TimeWorks() {
    struct Observed {
      Time since_issue;
      Time cost;
      std::optional<Time> since_before;
    };
    // Until the usual values are known, each timing holds what was observed.
    ReserveRows(program_.works, order_.works.size());
    std::vector<int64_t> latencies;
    std::vector<int64_t> gaps;
    ReserveRows(latencies, order_.works.size());
    ReserveRows(gaps, order_.works.size());
    for (Index index = 0; index < order_.works.size(); ++index) {
      const Work& work = order_.works[index];
      const bool is_launched = work.call != kNoIndex;
      const bool blocks =
          is_launched && Has(process_.calls[work.call].flags, CallFlag::WaitsForItself);
      Observed seen{};
      seen.since_issue = work.start - (is_launched ? ReadyTime(work.call) : work.issued);
      seen.cost = CostBeforeIssue(work);
      for (const Index before : order_.before[index]) {
        seen.since_before =
            std::min(seen.since_before.value_or(kNever), work.start - order_.works[before].end);
      }
      if (seen.since_before && *seen.since_before < seen.since_issue - seen.cost) {
        gaps.push_back(*seen.since_before);
      } else if (is_launched && !blocks) {
        latencies.push_back(seen.since_issue - seen.cost);
      }
      program_.works.push_back({seen.since_issue, seen.since_before.value_or(kNever)});
      if (blocks) {
        const Call& call = process_.calls[work.call];
        costs_[work.call] = std::clamp<Time>(EndOrStart(call) - work.end, 0, costs_[work.call]);
      }
    }
    const Time usual_latency = std::min(Median(std::move(latencies)), kUnexplained);
    const Time usual_gap = std::clamp<Time>(Median(std::move(gaps)), 0, kLongestUsualGap);

    for (Index index = 0; index < order_.works.size(); ++index) {
      const Work& work = order_.works[index];
      WorkTiming& timing = program_.works[index];
      const Observed seen{timing.latency, CostBeforeIssue(work),
                          timing.gap != kNever ? std::optional(timing.gap) : std::nullopt};
      const Time latency = std::max<Time>(seen.cost + usual_latency, 0);
      const Time after_launch = seen.since_issue - latency;
      const Time after_before = seen.since_before ? *seen.since_before - usual_gap : kNever;
      const Time late = std::min(after_launch, after_before);
      const Time delay = late > kUnexplained ? late : 0;
      timing = {.latency = std::max<Time>(after_launch <= after_before
                                              ? seen.since_issue
                                              : std::min(seen.since_issue, latency + delay),
                                          0),
                .gap = after_launch > after_before
                           ? *seen.since_before
                           : std::min(seen.since_before.value_or(kNever), usual_gap + delay),
                .duration = std::min(work.end - work.start, kLargestValue - 1)};
    }
    if (process_.collectives.empty()) return;
    const std::vector<Index> work_of = WorkOfEachOperation(order_);
    for (const Collective& collective : process_.collectives) {
      if (collective.operation == kNoIndex) continue;
      program_.works[work_of[collective.operation]].is_collective = true;
    }
  }

  // Ends of training steps, and works with no launch, by time.
  std::vector<TimedStep> OtherSteps() const {
    std::vector<TimedStep> steps;
    for (const Range& range : process_.ranges) {
      if (range.kind != RangeKind::Step || range.end == kNever) continue;
      steps.push_back(
          {range.end, range.end, range.thread, Step{.kind = Step::Kind::kEndOfTrainingStep}});
    }
    for (Index work = 0; work < order_.works.size(); ++work) {
      const Work& info = order_.works[work];
      if (info.call != kNoIndex) continue;
      steps.push_back({info.issued, info.issued, NoThread(),
                       Step{.work = work, .kind = Step::Kind::kUnlaunchedWork}});
    }
    std::ranges::stable_sort(steps, {}, &TimedStep::start);
    return steps;
  }

  Index NoThread() const { return static_cast<Index>(process_.threads.size()); }

  static bool IsStep(const MemoryEvent& event) {
    return !Has(event.flags, MemoryFlag::HeldAtStart) && !Has(event.flags, MemoryFlag::Inferred);
  }

  void ReserveSteps(const std::vector<TimedStep>& others) {
    std::vector<size_t> counts(NoThread() + size_t{1});
    for (const MemoryEvent& event : process_.memory) ++counts[std::min(event.thread, NoThread())];
    for (const TimedStep& other : others) ++counts[other.thread];
    for (const Call& call : process_.calls) ++counts[call.thread];
    for (const size_t count : counts) ReserveRows(program_.threads.emplace_back(), count);
    ReserveRows(program_.steps, process_.memory.size() + others.size() + process_.calls.size());
  }

  // Merges the tables by time. On a tie, the order is the same as FindStreamOrder's.
  void ListSteps(const std::vector<bool>& serves_allocator) {
    const std::vector<TimedStep> others = OtherSteps();
    ReserveSteps(others);
    std::vector<Index> work_of_call = MakeRows(process_.calls.size(), kNoIndex);
    for (Index work = 0; work < order_.works.size(); ++work) {
      if (order_.works[work].call != kNoIndex) work_of_call[order_.works[work].call] = work;
    }

    StepLinker linker(process_, names_, order_, program_);
    Index next_event = 0;
    const auto add_events_until = [&](Time time) {
      for (; next_event < process_.memory.size(); ++next_event) {
        const MemoryEvent& event = process_.memory[next_event];
        if (!IsStep(event)) continue;
        if (event.time > time) return;
        linker.Add({event.time, event.time, std::min(event.thread, NoThread()),
                    Step{.row = next_event, .kind = Step::Kind::kMemory}});
      }
    };
    auto other = others.begin();
    const auto add_until = [&](Time time) {
      for (; other != others.end() && other->start <= time; ++other) {
        add_events_until(other->start);
        linker.Add(*other);
      }
      add_events_until(time);
    };
    for (Index row = 0; row < process_.calls.size(); ++row) {
      const Call& call = process_.calls[row];
      add_until(call.start);
      linker.Add({call.start, EndOrStart(call), call.thread,
                  Step{.row = row,
                       .work = work_of_call[row],
                       .cost = std::min(costs_[row], Step::kLongest),
                       .waits = !serves_allocator[row]}});
    }
    add_until(kNever);
  }

  const Process& process_;
  const Names& names_;
  const StreamOrder& order_;
  HostProgram program_;
  std::vector<Time> costs_;
};

}  // namespace

HostProgram BuildHostProgram(const Process& process, const Names& names, const StreamOrder& order,
                             const std::vector<bool>& serves_allocator) {
  return Builder(process, names, order).Build(serves_allocator);
}

}  // namespace gpurewind
