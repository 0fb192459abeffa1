#include "replay/trace/stream_order.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>
#include <unordered_map>

namespace gpurewind {
namespace {

// Work that starts this long after all known reasons to wait had some other reason.
constexpr Time kLate = 10'000;
// A waiter starts within this window around the end of what it waited for.
constexpr Time kLongestHandOver = 30'000;
constexpr Time kClockSkew = 10'000;
// Bounds the search among works that end together.
constexpr int kMostCandidates = 256;

// The works that a point in a stream follows: at most one for each stream.
using Frontier = std::vector<Index>;

std::vector<Work> GroupWorks(const Process& process) {
  std::vector<Work> works;
  for (Index i = 0; i < process.operations.size(); ++i) {
    const Operation& operation = process.operations[i];
    const bool estimated = operation.timing == Timing::Estimated;
    if (operation.call != kNoIndex && !works.empty() && works.back().call == operation.call) {
      ++works.back().operation_count;
      works.back().end = std::max(works.back().end, operation.end);
      works.back().estimated |= estimated;
      continue;
    }
    const Index named =
        operation.call != kNoIndex ? process.calls[operation.call].stream : kNoIndex;
    works.push_back({process.IssueTime(operation), operation.start, operation.end, i, 1,
                     operation.call, named != kNoIndex ? named : operation.stream, estimated});
  }
  return works;
}

// Work with no launch was issued before whatever ran after it on its stream.
void PlaceUnlaunched(std::vector<Work>& works, size_t stream_count) {
  if (std::ranges::find(works, kNoIndex, &Work::call) == works.end()) return;
  std::vector<Work*> latest_first;
  for (Work& work : works) {
    if (!work.estimated) latest_first.push_back(&work);
  }
  std::ranges::stable_sort(latest_first, {}, &Work::start);
  std::ranges::reverse(latest_first);
  std::vector<Time> next_issue(stream_count, kNever);
  for (Work* work : latest_first) {
    if (work->call == kNoIndex) work->issued = std::min(work->issued, next_issue[work->stream]);
    next_issue[work->stream] = std::min(next_issue[work->stream], work->issued);
  }
  std::ranges::stable_sort(
      works, {}, [](const Work& work) { return std::pair(work.issued, work.call != kNoIndex); });
}

class Walk {
 public:
  explicit Walk(const Process& process) : process_(process), streams_(process.streams.size()) {
    order_.works = GroupWorks(process);
    PlaceUnlaunched(order_.works, process.streams.size());
    for (Index work = 0; work < order_.works.size(); ++work) {
      if (!order_.works[work].estimated) by_end_.push_back(work);
    }
    std::ranges::stable_sort(by_end_, {}, [&](Index work) { return order_.works[work].end; });
    for (Index stream = 0; stream < process.streams.size(); ++stream) {
      const Stream& info = process.streams[stream];
      if (Has(info.flags, StreamFlag::Legacy)) legacy_[info.device].push_back(stream);
      if (Has(info.flags, StreamFlag::Blocking)) blocking_[info.device].push_back(stream);
    }
  }

  StreamOrder Run() && {
    for (Index index = 0; index < process_.calls.size(); ++index) {
      const Call& call = process_.calls[index];
      AdvanceTo(call.start);
      VisitCall(call);
      while (Issued() < order_.works.size() && order_.works[Issued()].call == index) Issue();
    }
    AdvanceTo(kNever);
    return std::move(order_);
  }

 private:
  Index Issued() const { return static_cast<Index>(order_.before.size()); }

  // Takes in the memory events, and the works with no launch, up to `time`.
  void AdvanceTo(Time time) {
    while (true) {
      const Work* work = Issued() < order_.works.size() ? &order_.works[Issued()] : nullptr;
      const bool work_due = work != nullptr && work->call == kNoIndex && work->issued <= time;
      const size_t event = order_.queued.size();
      if (event < process_.memory.size() &&
          process_.memory[event].time <= (work_due ? work->issued : time)) {
        VisitMemory(process_.memory[event]);
      } else if (work_due) {
        Issue();
      } else {
        return;
      }
    }
  }

  void Merge(Frontier& into, std::span<const Index> works) const {
    for (const Index work : works) {
      const auto same_stream = std::ranges::find(into, order_.works[work].stream,
                                                 [&](Index w) { return order_.works[w].stream; });
      if (same_stream == into.end()) {
        into.push_back(work);
      } else {
        *same_stream = std::max(*same_stream, work);
      }
    }
  }

  Frontier FrontierOf(Index stream) {
    if (stream == kNoIndex) return {};
    Frontier frontier = streams_[stream];
    const Stream& info = process_.streams[stream];
    if (info.flags == 0) return frontier;
    auto& others = Has(info.flags, StreamFlag::Legacy) ? blocking_ : legacy_;
    for (const Index other : others[info.device]) Merge(frontier, streams_[other]);
    return frontier;
  }

  // The issued work that ended last within [earliest, latest], if any passes `accept`.
  template <typename Filter>
  Index LastToEnd(Time earliest, Time latest, Filter accept) const {
    auto candidate = std::ranges::upper_bound(by_end_, latest, {},
                                              [&](Index work) { return order_.works[work].end; });
    for (int tried = 0; candidate != by_end_.begin() && tried < kMostCandidates; ++tried) {
      const Index work = *--candidate;
      if (order_.works[work].end < earliest) break;
      if (work < Issued() && accept(order_.works[work])) return work;
    }
    return kNoIndex;
  }

  void Issue() {
    const Work& work = order_.works[Issued()];
    Frontier before = FrontierOf(work.stream);
    const auto nodes =
        std::span(process_.operations).subspan(work.first_operation, work.operation_count);
    // Without the launch's own stream, any stream of a graph's nodes may be the one.
    const bool spreads = nodes.size() > 1 && process_.calls[work.call].stream == kNoIndex;
    if (spreads) {
      for (const Operation& node : nodes) Merge(before, streams_[node.stream]);
    }
    if (!work.estimated) ReconcileWithTimes(work, before);

    const Index self = Issued();
    order_.before.Append(before);
    streams_[work.stream] = {self};
    if (spreads) {
      for (const Operation& node : nodes) streams_[node.stream] = {self};
    }
    if (work.call != kNoIndex) last_stream_[process_.calls[work.call].thread] = work.stream;
  }

  // Drops the waits that plainly did not happen, and adds one that explains a late start.
  void ReconcileWithTimes(const Work& work, Frontier& before) const {
    std::erase_if(before, [&](Index index) {
      const Work& other = order_.works[index];
      return other.stream != work.stream && !other.estimated && other.end > work.start + kClockSkew;
    });
    Time ready = work.issued;
    if (work.call != kNoIndex) ready = std::min(process_.calls[work.call].end, work.start);
    for (const Index other : before) ready = std::max(ready, order_.works[other].end);
    if (work.start - ready <= kLate) return;
    const Index cause = LastToEnd(
        std::max(ready + 1, work.start - kLongestHandOver), work.start + kClockSkew,
        [&](const Work& other) { return other.stream != work.stream && other.start < work.start; });
    if (cause != kNoIndex) Merge(before, {&cause, 1});
  }

  void VisitCall(const Call& call) {
    Frontier awaited;
    const bool takes_effect = !Has(call.flags, CallFlag::Captured) && call.status == 0;
    if (takes_effect) awaited = Awaited(call);
    // Measured times overrule a wait that the documentation only allows.
    std::erase_if(awaited, [&](Index index) {
      const Work& work = order_.works[index];
      return !work.estimated && work.end - kLongestHandOver > call.end;
    });
    order_.awaited.Append(awaited);
    if (!takes_effect || call.object == 0) return;

    if (call.kind == CallKind::EventRecord) {
      if (call.stream == kNoIndex) {
        events_.erase(call.object);
      } else {
        events_[call.object] = FrontierOf(call.stream);
      }
    } else if (call.kind == CallKind::StreamWaitEvent && call.stream != kNoIndex) {
      const auto event = events_.find(call.object);
      if (event != events_.end()) Merge(streams_[call.stream], event->second);
    }
  }

  Frontier Awaited(const Call& call) {
    if (call.kind == CallKind::DeviceSynchronize || Has(call.flags, CallFlag::DrainsDevice)) {
      Frontier all;
      for (Index stream = 0; stream < streams_.size(); ++stream) {
        if (call.device == kNoDevice || process_.streams[stream].device == call.device) {
          Merge(all, streams_[stream]);
        }
      }
      return all;
    }
    if (call.kind == CallKind::StreamSynchronize || call.kind == CallKind::StreamQuery ||
        Has(call.flags, CallFlag::DrainsStream)) {
      if (call.stream != kNoIndex) return FrontierOf(call.stream);
      return call.kind == CallKind::StreamQuery ? Frontier() : InferAwaited(call);
    }
    if (call.kind == CallKind::EventSynchronize || call.kind == CallKind::EventQuery) {
      if (const auto event = events_.find(call.object); event != events_.end())
        return event->second;
      if (call.kind == CallKind::EventSynchronize) return InferAwaited(call);
    }
    return {};
  }

  Frontier InferAwaited(const Call& call) {
    if (call.end == kNever) return {};
    const Index last = LastToEnd(call.start, call.end, [](const Work&) { return true; });
    if (last != kNoIndex) return {last};
    // It did not block, but would have with more work queued. Most threads keep to one stream.
    const auto stream = last_stream_.find(call.thread);
    if (call.kind == CallKind::EventSynchronize || stream == last_stream_.end()) return {};
    return FrontierOf(stream->second);
  }

  void VisitMemory(const MemoryEvent& event) {
    Frontier elsewhere;
    const std::tuple block(event.layer, event.device, event.address);
    if (event.action == MemoryAction::RecordStream && event.stream != kNoIndex) {
      std::vector<Index>& users = block_users_[block];
      if (std::ranges::find(users, event.stream) == users.end()) users.push_back(event.stream);
    } else if (event.action == MemoryAction::Free || event.action == MemoryAction::FreeRequested) {
      if (const auto users = block_users_.extract(block)) {
        for (const Index stream : users.mapped()) {
          if (stream != event.stream) Merge(elsewhere, FrontierOf(stream));
        }
      }
    }
    order_.queued.Append(FrontierOf(event.stream));
    order_.queued_elsewhere.Append(elsewhere);
  }

  const Process& process_;
  StreamOrder order_;
  std::vector<Index> by_end_;
  std::vector<Frontier> streams_;
  std::map<int16_t, std::vector<Index>> legacy_;
  std::map<int16_t, std::vector<Index>> blocking_;
  std::unordered_map<uint64_t, Frontier> events_;
  std::unordered_map<Index, Index> last_stream_;  // by thread
  std::map<std::tuple<MemoryLayer, int16_t, uint64_t>, std::vector<Index>> block_users_;
};

}  // namespace

StreamOrder FindStreamOrder(const Process& process) { return Walk(process).Run(); }

std::vector<Index> WorkOfEachOperation(const StreamOrder& order) {
  std::vector<Index> work_of;
  for (Index index = 0; index < order.works.size(); ++index) {
    const Work& work = order.works[index];
    work_of.resize(std::max<size_t>(work_of.size(), work.first_operation + work.operation_count));
    std::fill_n(work_of.begin() + work.first_operation, work.operation_count, index);
  }
  return work_of;
}

bool IssuesWork(const Call& call) {
  return call.kind >= CallKind::Kernel && call.kind <= CallKind::HostFunction && call.status == 0 &&
         !Has(call.flags, CallFlag::Captured);
}

}  // namespace gpurewind
