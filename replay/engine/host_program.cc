#include "replay/engine/host_program.h"

#include <algorithm>
#include <map>
#include <queue>
#include <set>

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
      : process_(process), names_(names), order_(order), costs_(process.calls.size()) {}

  HostProgram Build(const std::vector<bool>& serves_allocator) && {
    for (Index call = 0; call < process_.calls.size(); ++call) costs_[call] = CostOf(call);
    EraseStalls();
    TimeWorks();
    ListSteps(serves_allocator);
    ExemptNcclLaunches();
    LinkSteps();
    return std::move(program_);
  }

 private:
  struct TimedStep {
    Time start;
    Time end;
    Index thread;
    Step step;
  };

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
    for (const Work& work : order_.works) {
      if (work.call != kNoIndex) launch_costs.push_back(costs_[work.call]);
    }
    const Time usual_cost = Median(std::move(launch_costs));

    std::map<Index, std::priority_queue<Time, std::vector<Time>, std::greater<>>> unfinished;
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

  // Each work keeps whichever of its latency and its gap decided its start, and gets the usual
  // value for the other, which the recording did not show.
  void TimeWorks() {
    struct Observed {
      Time since_issue;
      Time cost;
      std::optional<Time> since_before;
    };
    std::vector<Observed> observed;
    std::vector<int64_t> latencies;
    std::vector<int64_t> gaps;
    for (Index index = 0; index < order_.works.size(); ++index) {
      const Work& work = order_.works[index];
      const bool is_launched = work.call != kNoIndex;
      const bool blocks =
          is_launched && Has(process_.calls[work.call].flags, CallFlag::WaitsForItself);
      Observed& seen = observed.emplace_back();
      seen.since_issue = work.start - (is_launched ? ReadyTime(work.call) : work.issued);
      seen.cost = is_launched && !blocks ? costs_[work.call] : 0;
      for (const Index before : order_.before[index]) {
        seen.since_before =
            std::min(seen.since_before.value_or(kNever), work.start - order_.works[before].end);
      }
      if (seen.since_before && *seen.since_before < seen.since_issue - seen.cost) {
        gaps.push_back(*seen.since_before);
      } else if (is_launched && !blocks) {
        latencies.push_back(seen.since_issue - seen.cost);
      }
      if (blocks) {
        const Call& call = process_.calls[work.call];
        costs_[work.call] = std::clamp<Time>(EndOrStart(call) - work.end, 0, costs_[work.call]);
      }
    }
    const Time usual_latency = std::min(Median(std::move(latencies)), kUnexplained);
    const Time usual_gap = std::clamp<Time>(Median(std::move(gaps)), 0, kLongestUsualGap);

    for (Index index = 0; index < order_.works.size(); ++index) {
      const Observed& seen = observed[index];
      const Time latency = std::max<Time>(seen.cost + usual_latency, 0);
      const Time after_launch = seen.since_issue - latency;
      const Time after_before = seen.since_before ? *seen.since_before - usual_gap : kNever;
      const Time late = std::min(after_launch, after_before);
      const Time delay = late > kUnexplained ? late : 0;
      program_.works.push_back(
          {.latency = std::max<Time>(after_launch <= after_before
                                         ? seen.since_issue
                                         : std::min(seen.since_issue, latency + delay),
                                     0),
           .gap = after_launch > after_before
                      ? *seen.since_before
                      : std::min(seen.since_before.value_or(kNever), usual_gap + delay),
           .duration = order_.works[index].end - order_.works[index].start});
    }
    const std::vector<Index> work_of = WorkOfEachOperation(order_);
    for (const Collective& collective : process_.collectives) {
      if (collective.operation == kNoIndex) continue;
      program_.works[work_of[collective.operation]].is_collective = true;
    }
  }

  void ListSteps(const std::vector<bool>& serves_allocator) {
    const auto no_thread = static_cast<Index>(process_.threads.size());
    // On a tie, the same order as FindStreamOrder's.
    for (Index row = 0; row < process_.memory.size(); ++row) {
      const MemoryEvent& event = process_.memory[row];
      if (Has(event.flags, MemoryFlag::HeldAtStart) || Has(event.flags, MemoryFlag::Inferred)) {
        continue;
      }
      steps_.push_back({event.time,
                        event.time,
                        std::min(event.thread, no_thread),
                        {.row = row, .kind = Step::Kind::kMemory}});
    }
    for (const Range& range : process_.ranges) {
      if (range.kind != RangeKind::Step || range.end == kNever) continue;
      steps_.push_back(
          {range.end, range.end, range.thread, {.kind = Step::Kind::kEndOfTrainingStep}});
    }
    std::vector<Index> work_of_call(process_.calls.size(), kNoIndex);
    for (Index work = 0; work < order_.works.size(); ++work) {
      const Work& info = order_.works[work];
      if (info.call != kNoIndex) {
        work_of_call[info.call] = work;
      } else {
        steps_.push_back({info.issued,
                          info.issued,
                          no_thread,
                          {.work = work, .kind = Step::Kind::kUnlaunchedWork}});
      }
    }
    for (Index row = 0; row < process_.calls.size(); ++row) {
      const Call& call = process_.calls[row];
      steps_.push_back({call.start,
                        EndOrStart(call),
                        call.thread,
                        {.cost = costs_[row],
                         .row = row,
                         .work = work_of_call[row],
                         .waits = !serves_allocator[row]}});
    }
    std::ranges::stable_sort(steps_, {}, &TimedStep::start);
  }

  // A live job can be held back before an NCCL call or group, but not between the launches in it.
  void ExemptNcclLaunches() {
    struct Nesting {
      int groups = 0;
      Time inside_until = 0;
      bool has_launched = false;
    };
    std::map<Index, Nesting> threads;
    auto range = process_.ranges.begin();
    for (TimedStep& timed : steps_) {
      for (; range != process_.ranges.end() && range->start <= timed.start; ++range) {
        const std::string_view name = names_[range->name];
        if (range->kind != RangeKind::Library || !name.starts_with("nccl")) continue;
        Nesting& nesting = threads[range->thread];
        if (nesting.groups == 0) nesting.has_launched = false;
        if (name == "ncclGroupStart") ++nesting.groups;
        if (name == "ncclGroupEnd" && nesting.groups > 0) --nesting.groups;
        nesting.inside_until = nesting.groups > 0 ? kNever : range->end;
      }
      const auto nesting = threads.find(timed.thread);
      if (timed.step.work != kNoIndex && nesting != threads.end() &&
          timed.start < nesting->second.inside_until) {
        timed.step.may_pace = !std::exchange(nesting->second.has_launched, true);
      }
    }
  }

  // The time for which a queue limit held the thread back, within [from, to].
  Time PacedTime(Index thread, Time from, Time to) const {
    const auto ranges = paced_.find(thread);
    if (ranges == paced_.end()) return 0;
    Time total = 0;
    for (auto range = std::ranges::upper_bound(ranges->second, from, {}, &Range::end);
         range != ranges->second.end() && range->start < to; ++range) {
      total += std::max<Time>(std::min(range->end, to) - std::max(range->start, from), 0);
    }
    return std::min(total, to - from);
  }

  void LinkSteps() {
    for (const Range& range : process_.ranges) {
      if (range.kind == RangeKind::Paced) paced_[range.thread].push_back(range);
    }
    program_.threads.resize(process_.threads.size() + 1);
    program_.start = program_.last = steps_.empty() ? 0 : steps_.front().start;
    std::vector<std::set<int16_t>> devices_of(program_.threads.size());
    std::map<int16_t, Index> last_ended;  // among the calls of threads that launch on the device
    for (const Work& work : order_.works) {
      if (work.call == kNoIndex) continue;
      const int16_t device = process_.streams[work.stream].device;
      devices_of[process_.calls[work.call].thread].insert(device);
      last_ended[device] = kNoIndex;
    }

    std::vector<Time> free_from(program_.threads.size(), program_.start);
    // Calls of launching threads that have begun, soonest end first.
    std::priority_queue<std::pair<Time, Index>, std::vector<std::pair<Time, Index>>, std::greater<>>
        running;
    std::map<int16_t, Index> last_request;
    std::map<int16_t, Index> last_issue;
    for (Index index = 0; index < steps_.size(); ++index) {
      const TimedStep& timed = steps_[index];
      Step step = timed.step;
      for (; !running.empty() && running.top().first <= timed.start; running.pop()) {
        const Index ended = running.top().second;
        for (const int16_t device : devices_of[steps_[ended].thread]) last_ended[device] = ended;
      }
      // A thread that was quiet while another worked on its device was probably waiting for it.
      const std::set<int16_t>& own_devices = devices_of[timed.thread];
      Time from = free_from[timed.thread];
      for (const auto& [device, ended] : last_ended) {
        if (ended != kNoIndex && steps_[ended].end > from &&
            (own_devices.empty() || own_devices.contains(device))) {
          step.leader = ended;
          from = steps_[ended].end;
        }
      }
      from = std::min(from, timed.start);
      step.think = timed.start - from - PacedTime(timed.thread, from, timed.start);

      if (step.kind == Step::Kind::kMemory) {
        const int16_t device = process_.memory[step.row].device;
        step.follows =
            std::exchange(last_request.try_emplace(device, kNoIndex).first->second, index);
      } else if (step.work != kNoIndex) {
        const int16_t device = process_.streams[order_.works[step.work].stream].device;
        step.follows = std::exchange(last_issue.try_emplace(device, kNoIndex).first->second, index);
      }
      if (step.kind == Step::Kind::kCall && !own_devices.empty() &&
          process_.calls[step.row].end != kNever) {
        running.emplace(timed.end, index);
      }
      free_from[timed.thread] = std::max(free_from[timed.thread], timed.end);
      program_.last = std::max(program_.last, timed.end);
      program_.threads[timed.thread].push_back(index);
      program_.steps.push_back(step);
    }
  }

  const Process& process_;
  const Names& names_;
  const StreamOrder& order_;
  HostProgram program_;
  std::vector<Time> costs_;
  std::vector<TimedStep> steps_;
  std::map<Index, std::vector<Range>> paced_;
};

}  // namespace

HostProgram BuildHostProgram(const Process& process, const Names& names, const StreamOrder& order,
                             const std::vector<bool>& serves_allocator) {
  return Builder(process, names, order).Build(serves_allocator);
}

}  // namespace gpurewind
