#include "viewer/model/timeline.h"

#include <algorithm>
#include <charconv>
#include <map>

namespace gpurewind {
namespace {

void Widen(std::optional<Interval>& extent, Time time) {
  if (time == kNever) return;
  extent = extent ? Interval{std::min(extent->start, time), std::max(extent->end, time)}
                  : Interval{time, time};
}

// Leaves out estimates, which can run past the process's end.
std::optional<Interval> ObservedExtent(const Process& process) {
  std::optional<Interval> extent;
  for (const Call& call : process.calls) {
    Widen(extent, call.start);
    Widen(extent, call.end);
  }
  for (const Operation& operation : process.operations) {
    if (operation.timing == Timing::Measured) Widen(extent, operation.end);
  }
  for (const MemoryEvent& event : process.memory) {
    if (!Has(event.flags, MemoryFlag::HeldAtStart) && !Has(event.flags, MemoryFlag::Inferred)) {
      Widen(extent, event.time);
    }
  }
  return extent;
}

void PlaceInTime(Timeline& timeline) {
  const Trace& trace = *timeline.trace;
  const bool has_calls = std::ranges::any_of(trace.processes, [](const Process& process) {
    return !process.calls.empty() || !process.operations.empty();
  });
  std::optional<Interval> extent;
  if (has_calls) extent = Span(trace);
  const Time span_start = extent ? extent->start : kNever;
  std::optional<Interval> own;
  for (const Process& process : trace.processes) {
    const std::optional<Interval> observed = ObservedExtent(process);
    if (&process == timeline.subject.process) own = observed;
    if (!observed) continue;
    Widen(extent, observed->start);
    Widen(extent, observed->end);
  }
  const Process& process = *timeline.subject.process;
  if (Died(process) && process.end) {
    if (!extent && process.start) Widen(extent, *process.start);
    Widen(extent, *process.end);
  }
  // A snapshot with no history holds only its starting state.
  if (!extent && !process.memory.empty()) {
    extent = Interval{process.memory.back().time, process.memory.back().time + 1};
    timeline.timed = false;
  }
  const Interval whole = extent.value_or(Interval{});
  timeline.origin = span_start != kNever ? span_start : whole.start;
  timeline.extent = {whole.start - timeline.origin, whole.end - timeline.origin};
  const Time last = std::max(process.end.value_or(whole.end), own ? own->end : 0);
  timeline.known_until = std::min(last, whole.end) - timeline.origin;
}

Series Shifted(Series series, Time origin) {
  for (Time& time : series.times) time -= origin;
  return series;
}

// The points that each memory series owes to what was held at the start.
MemorySeries StartingMemory(Subject subject) {
  const bool has_framework = HasFrameworkMemory(*subject.process, subject.device);
  Process start;
  for (const MemoryEvent& event : subject.process->memory) {
    if (!Has(event.flags, MemoryFlag::HeldAtStart)) break;
    if (CountsOnDevice(event, has_framework)) start.memory.push_back(event);
  }
  return DeviceMemory(start, subject.device);
}

// What was held at the start was there all along, whatever time it carries.
Series Backdated(Series series, const std::optional<Series>& start, Time origin) {
  series = Shifted(std::move(series), origin);
  const size_t points = std::min(series.times.size(), start ? start->times.size() : 0);
  std::fill_n(series.times.begin(), points, std::numeric_limits<Time>::min());
  return series;
}

// A deferred free moves bytes from `live` to `awaiting` in one instant, which must show in the sum
// as neither a spike nor a dip.
Series Sum(const Series& live, const Series& awaiting) {
  struct Cursor {
    const Series& series;
    size_t next = 0;
    int64_t value = 0;

    Time time() const { return next < series.times.size() ? series.times[next] : kNever; }
    Extremes Pass(Time now) {
      Extremes passed{value, value};
      while (time() == now) {
        value = series.values[next++];
        passed = {std::min(passed.low, value), std::max(passed.high, value)};
      }
      return passed;
    }
  };
  const auto add = [](int64_t a, int64_t b) { return a + std::min(b, kNever - a); };
  Cursor a{live};
  Cursor b{awaiting};
  Series sum;
  for (Time now; (now = std::min(a.time(), b.time())) != kNever;) {
    const int64_t before = add(a.value, b.value);
    const int64_t surely_reached = add(a.Pass(now).high, b.Pass(now).low);
    if (surely_reached > before) sum.Set(now, surely_reached);
    sum.Set(now, add(a.value, b.value));
  }
  return sum;
}

std::optional<QueueTrack> BuildQueue(const Timeline& timeline) {
  const Process& process = *timeline.subject.process;
  QueueSeries series = QueueDepth(process, timeline.subject.device);
  if (series.in_flight.Peak() == 0) return std::nullopt;
  QueueTrack track{Pyramid(Shifted(std::move(series.in_flight), timeline.origin))};
  track.limit = PositiveNumber(SettingOf(timeline, kMaxInflightFact));
  for (StreamQueue& queue : series.streams) {
    if (queue.queued.Peak() == 0) continue;
    track.streams.push_back({process.streams[queue.stream].id,
                             Pyramid(Shifted(std::move(queue.queued), timeline.origin))});
  }
  return track;
}

std::optional<int64_t> Capacity(const Timeline& timeline) {
  if (const auto set = PositiveNumber(SettingOf(timeline, kCapacityFact))) return set;
  const auto [process, device] = timeline.subject;
  const bool has_framework = HasFrameworkMemory(*process, device);
  int64_t limit = 0;
  for (const MemoryEvent& event : process->memory) {
    if (event.action == MemoryAction::SetLimit && event.device == device &&
        CountsOnDevice(event, has_framework)) {
      limit = event.bytes;
    }
  }
  const Device* info = FindDevice(timeline.subject);
  const int64_t total = info ? info->total_memory : kUnknownSize;
  if (limit > 0) return total > 0 ? std::min(limit, total) : limit;
  return total > 0 ? std::optional(total) : std::nullopt;
}

std::optional<MemoryTrack> BuildMemory(const Timeline& timeline) {
  MemorySeries series = DeviceMemory(*timeline.subject.process, timeline.subject.device);
  const MemorySeries start = StartingMemory(timeline.subject);
  const auto take = [&](std::optional<Series> MemorySeries::* level) {
    return Backdated(std::move(*(series.*level)), start.*level, timeline.origin);
  };
  MemoryTrack track;
  if (series.allocated || series.requested) {
    Series live = take(series.allocated ? &MemorySeries::allocated : &MemorySeries::requested);
    track.peak_awaiting = series.awaiting ? series.awaiting->Peak() : 0;
    if (track.peak_awaiting > 0) {
      track.held.emplace(Sum(live, take(&MemorySeries::awaiting)));
    }
    track.live.emplace(std::move(live));
  }
  if (series.reserved) track.reserved.emplace(take(&MemorySeries::reserved));
  if (!track.live && !track.reserved) return std::nullopt;
  track.capacity = Capacity(timeline);
  return track;
}

Work WorkOf(const Operation& operation) {
  switch (operation.kind) {
    case OperationKind::Copy:
      return Work::kCopy;
    case OperationKind::Memset:
      return Work::kMemset;
    case OperationKind::HostFunction:
      return Work::kHostFunction;
    default:
      return Work::kKernel;
  }
}

void BuildLanes(Timeline& timeline) {
  const Process& process = *timeline.subject.process;
  timeline.work.resize(process.operations.size());
  std::ranges::transform(process.operations, timeline.work.begin(), WorkOf);
  for (const Collective& collective : process.collectives) {
    if (collective.operation != kNoIndex) timeline.work[collective.operation] = Work::kCollective;
  }

  std::map<uint64_t, std::vector<LaneItem>> streams;
  for (Index row = 0; row < process.operations.size(); ++row) {
    const Operation& operation = process.operations[row];
    if (process.DeviceOf(operation) != timeline.subject.device) continue;
    timeline.unlaunched += operation.call == kNoIndex;
    timeline.has_estimates |= operation.timing == Timing::Estimated;
    const Time start = operation.start - timeline.origin;
    const Time end = std::min(operation.end, kLargestValue) - timeline.origin;
    if (start > timeline.known_until) continue;
    streams[process.streams[operation.stream].id].push_back(
        {start, std::min(end, timeline.known_until), row});
    timeline.has_work[static_cast<size_t>(timeline.work[row])] = true;
  }
  for (auto& [stream, items] : streams) timeline.lanes.push_back({stream, Lane(std::move(items))});
}

}  // namespace

const char* WorkName(Work work) {
  constexpr const char* kNames[kWorkKinds] = {"kernel", "copy", "memset", "collective",
                                              "host function"};
  return kNames[static_cast<size_t>(work)];
}

std::string_view SettingOf(const Timeline& timeline, std::string_view key) {
  const Process* process = timeline.subject.process;
  const std::string_view whole = FactOf(timeline.trace->facts, key);
  return whole.empty() && process ? FactOf(process->facts, key) : whole;
}

std::optional<int64_t> PositiveNumber(std::string_view text) {
  int64_t value = 0;
  const char* end = std::from_chars(text.begin(), text.end(), value).ptr;
  if (end != text.end() || value <= 0) return std::nullopt;
  return value;
}

const Device* FindDevice(Subject subject) {
  if (!subject.process) return nullptr;
  const auto found = std::ranges::find(subject.process->devices, subject.device, &Device::ordinal);
  return found == subject.process->devices.end() ? nullptr : &*found;
}

Timeline BuildTimeline(const Trace& trace, Subject subject) {
  Timeline timeline{&trace, subject, !trace.facts.contains(kUntimedFact)};
  if (!subject.process) return timeline;
  PlaceInTime(timeline);
  timeline.queue = BuildQueue(timeline);
  timeline.memory = BuildMemory(timeline);
  BuildLanes(timeline);
  timeline.marks = Marks(trace, *subject.process, subject.device, timeline.origin,
                         {timeline.extent.start, timeline.known_until});
  return timeline;
}

}  // namespace gpurewind
