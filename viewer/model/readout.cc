#include "viewer/model/readout.h"

#include <fmt/format.h>

#include <cmath>

#include "replay/trace/text.h"
#include "viewer/model/ticks.h"

namespace gpurewind {
namespace {

constexpr double kReachInPixels = 3;
constexpr size_t kLongestName = 400;

Time LastMoment(const TimeWindow& pixel) { return static_cast<Time>(std::ceil(pixel.end)) - 1; }

std::string Moment(const Timeline& timeline, Time time, const TimeWindow& pixel) {
  return timeline.timed ? FormatMoment(static_cast<double>(time), pixel.length())
                        : "position " + FormatCount(time);
}

std::string Level(const Pyramid& series, const TimeWindow& pixel, std::string (*format)(int64_t)) {
  const std::string now = format(series.At(LastMoment(pixel)));
  const std::string highest = format(series.Sample(pixel, 1)[0].high);
  return highest == now ? now : fmt::format("{} (up to {} here)", now, highest);
}

std::optional<Slice> Near(const Lane& lane, const TimeWindow& pixel) {
  return lane.Find(pixel.TimeAt(0.5), kReachInPixels * pixel.length(), pixel.length());
}

const char* TimingName(Timing timing) {
  if (timing == Timing::Measured) return "measured";
  return timing == Timing::Simulated ? "simulated" : "estimated, not measured";
}

}  // namespace

std::string OperationName(const Timeline& timeline, Index row) {
  const Operation& operation = timeline.subject.process->operations[row];
  const std::string name = KernelName(timeline.trace->names[operation.name]);
  if (name.empty()) return WorkName(timeline.work[row]);
  return name.size() > kLongestName ? ValidUtf8(name.substr(0, kLongestName)) + "…" : name;
}

Readout ReadQueue(const Timeline& timeline, const TimeWindow& pixel) {
  const QueueTrack& queue = *timeline.queue;
  Readout readout{Moment(timeline, LastMoment(pixel), pixel)};
  readout.figures.push_back({"in flight", Level(queue.in_flight, pixel, FormatCount)});
  for (const QueuedTrack& track : queue.streams) {
    if (track.queued.Sample(pixel, 1)[0].high == 0) continue;
    readout.figures.push_back({fmt::format("queued on stream {}", track.stream),
                               Level(track.queued, pixel, FormatCount)});
  }
  if (queue.limit) readout.figures.push_back({"limit", FormatCount(*queue.limit)});
  return readout;
}

Readout ReadMemory(const Timeline& timeline, const TimeWindow& pixel) {
  const MemoryTrack& memory = *timeline.memory;
  const Time now = LastMoment(pixel);
  Readout readout{Moment(timeline, now, pixel)};
  std::vector<Figure>& figures = readout.figures;
  if (memory.live) {
    const int64_t held = (memory.held ? memory.held : memory.live)->At(now);
    figures.push_back({"live", Level(*memory.live, pixel, FormatBytes)});
    if (memory.held) figures.push_back({"awaiting", FormatBytes(held - memory.live->At(now))});
    // A pool may hand out again what is still awaiting, so the sum can pass what is reserved.
    if (memory.reserved && memory.reserved->At(now) >= held) {
      figures.push_back({"cached", FormatBytes(memory.reserved->At(now) - held)});
    }
  }
  if (memory.reserved) {
    // Some formats give the level only from their first allocation on.
    const bool is_known = memory.reserved->At(now) > 0 || !memory.live || memory.live->At(now) == 0;
    figures.push_back(
        {"reserved", is_known ? Level(*memory.reserved, pixel, FormatBytes) : "unknown"});
  }
  if (memory.capacity) figures.push_back({"capacity", FormatBytes(*memory.capacity)});
  return readout;
}

std::optional<Readout> ReadLane(const Timeline& timeline, const StreamLane& lane,
                                const TimeWindow& pixel) {
  const std::optional<Slice> slice = Near(lane.lane, pixel);
  if (!slice) return std::nullopt;
  const Process& process = *timeline.subject.process;
  const Operation& operation = process.operations[slice->row];
  if (slice->count > 1) {
    return Readout{FormatCount(static_cast<int64_t>(slice->count)) + " operations",
                   "Zoom in to tell them apart.",
                   {{"start", Moment(timeline, slice->start, pixel)},
                    {"busy for", FormatDuration(slice->busy)},
                    {"times", TimingName(operation.timing)}}};
  }
  Readout readout{OperationName(timeline, slice->row)};
  std::vector<Figure>& figures = readout.figures;
  figures = {
      {"kind", WorkName(timeline.work[slice->row])},
      {"start", Moment(timeline, operation.start - timeline.origin, pixel)},
      {"duration", operation.end == kNever ? "never finished"
                                           : FormatDuration(operation.end - operation.start)},
      {"times", TimingName(operation.timing)}};
  const bool moves_bytes =
      operation.kind == OperationKind::Copy || operation.kind == OperationKind::Memset;
  if (moves_bytes && operation.bytes >= 0)
    figures.push_back({"size", FormatBytes(operation.bytes)});
  if (operation.call != kNoIndex) {
    const Call& call = process.calls[operation.call];
    figures.push_back(
        {"queued for", FormatDuration(std::max<Time>(0, operation.start - call.start))});
    figures.push_back({"launched by", Printable(timeline.trace->names[call.name])});
    readout.detail = CallSite(timeline.trace->names, call.stack);
  }
  return readout;
}

std::vector<Readout> ReadMarks(const Timeline& timeline, const TimeWindow& pixel) {
  std::vector<Readout> readouts;
  for (const MarkLane& lane : timeline.marks.lanes()) {
    const std::optional<Slice> slice = Near(lane.lane, pixel);
    if (!slice) continue;
    const Mark& mark = lane.marks[slice->row];
    Readout readout{mark.label, mark.detail, {{"at", Moment(timeline, mark.start, pixel)}}};
    if (mark.end > mark.start) {
      readout.figures.push_back({"until", Moment(timeline, mark.end, pixel)});
    }
    if (slice->count > 1) {
      readout.figures.push_back(
          {"others here", FormatCount(static_cast<int64_t>(slice->count) - 1)});
    }
    readouts.push_back(std::move(readout));
  }
  return readouts;
}

}  // namespace gpurewind
