#include "viewer/draw/level_panels.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "viewer/draw/level_plot.h"

namespace gpurewind::viewer {
namespace {

// More lines than this could not be told apart. Hovering lists them all.
constexpr size_t kMaxQueues = 12;

int TickIntervals(const Panel& panel) {
  return std::clamp(static_cast<int>(panel.box.height() / panel.painter.Px(22)), 3, 8);
}

// One that is off the scale is named in the legend instead.
void DrawLimit(const LevelPlot& plot, int64_t value, const std::string& label, Color color,
               LevelPlot::Side side, std::vector<LegendEntry>& legend) {
  if (static_cast<double>(value) <= plot.top()) return plot.Limit(value, label, color, side);
  legend.push_back({label, color, Swatch::kDashes, "off the scale"});
}

// Explains the blank stretch after the trace's end.
void DrawEnd(const Panel& panel) {
  const Timeline& timeline = panel.timeline;
  const char* words = timeline.marks.Of(MarkKind::kDeath).empty() ? "trace ended" : "process dead";
  Box blank = panel.box;
  blank.left = std::max(blank.left, panel.X(timeline.known_until));
  if (blank.width() < panel.painter.Width(words, Face::kBody) + panel.painter.Px(16)) return;
  panel.painter.CenteredText(blank, words, Face::kBody, panel.palette().muted);
}

void ReadLevels(const Panel& panel, Readout (*read)(const Timeline&, const TimeWindow&)) {
  const std::optional<TimeWindow> pixel = panel.HoveredPixel();
  if (!pixel) return;
  if (Covers(panel.timeline, *pixel))
    panel.overlay.readouts.push_back(read(panel.timeline, *pixel));
  if (const Timeline* replay = panel.column.trial().timeline.get();
      replay && read != ReadHostMemory && Covers(*replay, *pixel)) {
    panel.overlay.readouts.push_back(ReadReplay(*replay, *pixel));
  }
}

// Each failed request stands on what was reserved, to show by how much it missed.
void DrawFailedRequests(const Panel& panel, const LevelPlot& plot) {
  const Painter& painter = panel.painter;
  const MarkLane& failures =
      panel.timeline.marks.lanes()[static_cast<size_t>(MarkKind::kOutOfMemory)];
  const Clip clip(panel.box);
  const std::vector<Slice> slices = failures.lane.Fold(panel.window, panel.pixels());
  for (const Slice& slice : slices) {
    const Mark& mark = failures.marks[slice.row];
    if (mark.bytes < 0) continue;
    const auto base = static_cast<double>(panel.timeline.memory->top().At(mark.start));
    const float x = std::floor(panel.X(mark.start));
    const float top = std::min(plot.Y(base + mark.bytes), plot.Y(base) - painter.Px(3));
    painter.Fill({x - painter.Px(5), top, x + painter.Px(5), plot.Y(base)}, panel.palette().bad);
    if (&slice != &slices.back()) continue;

    const std::string label = FormatBytes(mark.bytes) + " more did not fit";
    const float width = painter.TagWidth(label);
    const bool fits_right = x + painter.Px(10) + width < panel.box.right;
    const float middle = std::min(plot.Y(base) + painter.Px(36), panel.box.bottom - painter.Px(12));
    panel.overlay.callouts.push_back({fits_right ? x + painter.Px(10) : x - painter.Px(10) - width,
                                      middle, label, InkOn(panel.palette().bad),
                                      panel.palette().bad});
  }
}

}  // namespace

void DrawQueuePanel(const Panel& panel) {
  const char* title = panel.timeline.has_estimates ? "Queue depth (estimated)" : "Queue depth";
  if (!panel.timeline.queue) return DrawAbsent(panel, title, "No launches in this trace");
  const Palette& palette = panel.palette();
  const QueueTrack& queue = *panel.timeline.queue;
  const double top = panel.scales.queue;
  const LevelPlot plot(panel, "##queue", top, CountTicks(0, top, TickIntervals(panel)));
  plot.Area(queue.in_flight, palette.in_flight, palette.in_flight_edge);

  std::vector<LegendEntry> legend = {{"in flight", palette.in_flight}};
  bool has_others = false;
  for (size_t rank = 0; rank < std::min(panel.scales.queues.size(), kMaxQueues); ++rank) {
    const uint64_t stream = panel.scales.queues[rank];
    const auto track = std::ranges::find(queue.streams, stream, &QueuedTrack::stream);
    if (track == queue.streams.end()) continue;
    const bool is_named = rank < palette.lines.size();
    const Color color = is_named ? palette.lines[rank] : palette.other_lines;
    plot.Line(track->queued, color);
    if (is_named) {
      legend.push_back({fmt::format("{}stream {}", legend.size() == 1 ? "queued on " : "", stream),
                        color, Swatch::kLine, "peak " + FormatCount(track->queued.peak())});
    }
    has_others |= !is_named;
  }
  if (has_others) legend.push_back({"other streams", palette.other_lines, Swatch::kLine});
  if (queue.limit) {
    DrawLimit(plot, *queue.limit, "limit " + FormatCount(*queue.limit), palette.ink,
              LevelPlot::Side::kLeft, legend);
  }
  if (const Timeline* replay = panel.column.trial().timeline.get(); replay && replay->queue) {
    plot.Replayed(replay->queue->in_flight, *replay);
    legend.insert(legend.begin() + 1, {"what if", palette.what_if, Swatch::kLine});
    if (const std::optional<int64_t> limit = replay->queue->limit; limit && limit != queue.limit) {
      DrawLimit(plot, *limit, "what if: limit " + FormatCount(*limit), palette.what_if,
                LevelPlot::Side::kRight, legend);
    }
  } else {
    DrawEnd(panel);
  }
  if (const int64_t unlaunched = panel.timeline.unlaunched; unlaunched > 0) {
    legend.push_back({FormatCount(unlaunched) + " with no launch", 0, Swatch::kNone, "left out"});
  }
  DrawTitle(panel, title, legend);
  ReadLevels(panel, ReadQueue);
}

void DrawMemoryPanel(const Panel& panel) {
  constexpr char kTitle[] = "Device memory";
  if (!panel.timeline.memory) return DrawAbsent(panel, kTitle, "No device memory in this trace");
  const Palette& palette = panel.palette();
  const MemoryTrack& memory = *panel.timeline.memory;
  const double top = panel.scales.memory;
  const LevelPlot plot(panel, "##memory", top, ByteTicks(top, TickIntervals(panel)));

  std::vector<LegendEntry> legend;
  const auto stack = [&](const std::optional<Pyramid>& level, LegendEntry entry, Color edge) {
    if (!level) return;
    plot.Area(*level, entry.color, edge);
    legend.insert(legend.begin(), std::move(entry));
  };
  stack(memory.in_use,
        {"outside the allocator", palette.outside, Swatch::kArea,
         memory.outside_is_sampled ? "sampled" : ""},
        palette.outside_edge);
  stack(memory.reserved, {memory.live ? "cached" : "reserved", palette.cached},
        palette.cached_edge);
  stack(memory.held,
        {"awaiting", palette.awaiting, Swatch::kArea, "freed, but held by queued work"},
        palette.awaiting_edge);
  stack(memory.live, {"live", palette.live}, palette.live_edge);
  if (memory.capacity) {
    DrawLimit(plot, *memory.capacity, "capacity " + FormatBytes(*memory.capacity), palette.ink,
              LevelPlot::Side::kLeft, legend);
  }
  if (const Timeline* replay = panel.column.trial().timeline.get(); replay && replay->memory) {
    plot.Replayed(replay->memory->own(), *replay);
    legend.push_back({"what if", palette.what_if, Swatch::kLine, "reserved"});
    const std::optional<int64_t> capacity = replay->memory->capacity;
    if (capacity && !panel.column.trial().answer->question.capacity.empty() &&
        *capacity < kMaxValue) {
      DrawLimit(plot, *capacity, "what if: capacity " + FormatBytes(*capacity), palette.what_if,
                LevelPlot::Side::kRight, legend);
    }
  }
  DrawFailedRequests(panel, plot);
  DrawTitle(panel, kTitle, legend);
  ReadLevels(panel, ReadMemory);
}

void DrawHostMemoryPanel(const Panel& panel) {
  constexpr char kTitle[] = "Host memory";
  if (!panel.timeline.host) return DrawAbsent(panel, kTitle, "No host memory in this trace");
  const Palette& palette = panel.palette();
  const HostTrack& host = *panel.timeline.host;
  const double top = panel.scales.host_memory;
  const LevelPlot plot(panel, "##host", top, ByteTicks(top, TickIntervals(panel)));
  std::vector<LegendEntry> legend;
  for (const auto& [name, level] : host.levels) {
    const Color color = palette.lines[legend.size() % palette.lines.size()];
    plot.Area(level, Faded(color, 0.12F), color);
    legend.push_back({name, color, Swatch::kLine, "peak " + FormatBytes(level.peak())});
  }
  if (host.limit) {
    DrawLimit(plot, *host.limit, host.limit_name + " " + FormatBytes(*host.limit), palette.ink,
              LevelPlot::Side::kLeft, legend);
  }
  DrawTitle(panel, kTitle, legend);
  ReadLevels(panel, ReadHostMemory);
}

}  // namespace gpurewind::viewer
