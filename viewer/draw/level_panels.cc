#include "viewer/draw/level_panels.h"

#include <fmt/format.h>
#include <implot.h>

#include <algorithm>

#include "replay/trace/text.h"

namespace gpurewind {
namespace {

// An ImPlot plot that fills the panel's box exactly, so that all panels line up. Its x is in
// pixels, which keeps nanoseconds exact however long the trace is.
class LevelPlot {
 public:
  LevelPlot(const Panel& panel, const char* id, double top, const std::vector<Tick>& ticks)
      : panel_(panel), top_(top) {
    DrawBackdrop(panel);
    std::vector<double> values;
    for (const Tick& tick : ticks) {
      if (Y(tick.value) < panel.box.top + panel.painter.Px(8))
        continue;  // it would touch the title
      DrawLabel(panel, Y(tick.value), tick.label);
      if (tick.value > 0) values.push_back(tick.value);
    }
    ImGui::SetCursorScreenPos({panel.box.left, panel.box.top});
    is_open_ =
        ImPlot::BeginPlot(id, {panel.box.width(), panel.box.height()},
                          ImPlotFlags_CanvasOnly | ImPlotFlags_NoInputs | ImPlotFlags_NoFrame);
    if (!is_open_) return;
    ImPlot::SetupAxes(nullptr, nullptr, ImPlotAxisFlags_NoDecorations,
                      ImPlotAxisFlags_NoDecorations & ~ImPlotAxisFlags_NoGridLines);
    ImPlot::SetupAxesLimits(0, panel.pixels(), 0, top, ImPlotCond_Always);
    ImPlot::SetupAxisTicks(ImAxis_Y1, values.data(), static_cast<int>(values.size()));
    ImPlot::SetupFinish();
  }
  ~LevelPlot() {
    if (is_open_) ImPlot::EndPlot();
  }
  LevelPlot(const LevelPlot&) = delete;
  LevelPlot& operator=(const LevelPlot&) = delete;

  float Y(double value) const {
    const double fraction = std::min(value / top_, 1.0);
    return std::round(panel_.box.bottom - static_cast<float>(fraction) * panel_.box.height());
  }

  // Filled up to each pixel's highest value, with the line drawn over it.
  void Area(const Pyramid& series, Color fill, Color edge) const {
    const std::vector<Extremes> samples = series.Sample(panel_.window, panel_.pixels());
    Band(samples, fill, [](Extremes level) { return ImPlotRange(0, level.high); });
    Outline(samples, edge, panel_.painter.Px(1));
  }

  void Line(const Pyramid& series, Color color) const {
    Outline(series.Sample(panel_.window, panel_.pixels()), color, panel_.painter.Px(1.5F));
  }

  void Limit(int64_t value, const std::string& label) const {
    const Painter& painter = panel_.painter;
    const Box& box = panel_.box;
    const float y = Y(value);
    painter.Dashes({box.left, y - painter.Px(1), box.right, y + painter.Px(1)}, kPalette.ink);
    const float middle = y + painter.Px(13) * (y - box.top > painter.Px(23) ? -1 : 1);
    panel_.overlay.callouts.push_back(
        {box.left + painter.Px(14), middle, label, kPalette.ink, kPalette.panel});
  }

 private:
  // Covers all values of each pixel. It rests where the level is 0, so as not to hide others.
  void Outline(const std::vector<Extremes>& samples, Color color, float thickness) const {
    const double half = thickness / 2 * top_ / panel_.box.height();
    Band(samples, color, [&](Extremes level) {
      if (level.high == 0) return ImPlotRange(0, 0);
      return ImPlotRange(level.low - half, std::max(level.high + half, 2 * half));
    });
  }

  template <typename Bounds>
  void Band(const std::vector<Extremes>& samples, Color color, Bounds bounds) const {
    const auto pixel_of = [&](Time time) {
      return static_cast<int>(std::floor(panel_.X(time) - panel_.box.left));
    };
    const int end = std::min(pixel_of(panel_.timeline.known_until) + 1, panel_.pixels());
    std::vector<double> xs;
    std::vector<double> lows;
    std::vector<double> highs;
    for (int pixel = std::max(pixel_of(panel_.timeline.extent.start), 0); pixel < end;) {
      const Extremes level = samples[pixel];
      xs.push_back(pixel);
      while (pixel < end && samples[pixel] == level) ++pixel;
      xs.push_back(pixel);
      const ImPlotRange range = bounds(level);
      lows.insert(lows.end(), 2, range.Min);
      highs.insert(highs.end(), 2, range.Max);
    }
    if (!is_open_ || xs.empty()) return;
    ImPlot::SetNextFillStyle(ImGui::ColorConvertU32ToFloat4(color));
    ImPlot::PlotShaded("##band", xs.data(), lows.data(), highs.data(), static_cast<int>(xs.size()));
  }

  const Panel& panel_;
  double top_;
  bool is_open_;
};

int TickIntervals(const Panel& panel) {
  return std::min(static_cast<int>(panel.box.height() / panel.painter.Px(24)), 8);
}

LegendEntry OffScale(const std::string& label) {
  return {label + ", off the scale", kPalette.ink, Swatch::kDashes};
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
    painter.Fill({x - painter.Px(5), top, x + painter.Px(5), plot.Y(base)}, kPalette.bad);
    if (&slice != &slices.back()) continue;

    const std::string label = FormatBytes(mark.bytes) + " more did not fit";
    const float width = painter.TagWidth(label);
    const bool fits_right = x + painter.Px(10) + width < panel.box.right;
    const float middle = std::min(plot.Y(base) + painter.Px(36), panel.box.bottom - painter.Px(12));
    panel.overlay.callouts.push_back({fits_right ? x + painter.Px(10) : x - painter.Px(10) - width,
                                      middle, label, kPalette.panel, kPalette.bad});
  }
}

}  // namespace

void DrawQueuePanel(const Panel& panel) {
  const char* title = panel.timeline.has_estimates ? "Queue depth (estimated)" : "Queue depth";
  if (!panel.timeline.queue) return DrawAbsent(panel, title, "No launches in this trace");
  const QueueTrack& queue = *panel.timeline.queue;
  const double top = panel.scales.queue;
  const LevelPlot plot(panel, "##queue", top, CountTicks(0, top, TickIntervals(panel)));
  plot.Area(queue.in_flight, kPalette.in_flight, kPalette.in_flight_edge);

  std::vector<LegendEntry> legend = {{"in flight", kPalette.in_flight}};
  bool has_others = false;
  for (size_t rank = 0; rank < panel.scales.streams.size(); ++rank) {
    const uint64_t stream = panel.scales.streams[rank];
    const auto track = std::ranges::find(queue.streams, stream, &QueuedTrack::stream);
    if (track == queue.streams.end()) continue;
    const bool is_named = rank < kPalette.streams.size();
    const Color color = is_named ? kPalette.streams[rank] : kPalette.other_streams;
    plot.Line(track->queued, color);
    if (is_named) {
      legend.push_back({fmt::format("{}stream {}", legend.size() == 1 ? "queued on " : "", stream),
                        color, Swatch::kLine, "peak " + FormatCount(track->queued.peak())});
    }
    has_others |= !is_named;
  }
  if (has_others) legend.push_back({"other streams", kPalette.other_streams, Swatch::kLine});
  if (queue.limit) {
    const std::string label = "limit " + FormatCount(*queue.limit);
    if (*queue.limit <= top) {
      plot.Limit(*queue.limit, label);
    } else {
      legend.push_back(OffScale(label));
    }
  }
  if (const int64_t unlaunched = panel.timeline.unlaunched; unlaunched > 0) {
    legend.push_back({FormatCount(unlaunched) + " with no launch", 0, Swatch::kNone, "left out"});
  }
  DrawTitle(panel, title, legend);
  if (const auto pixel = panel.HoveredPixel()) {
    panel.overlay.readouts.push_back(ReadQueue(panel.timeline, *pixel));
  }
}

void DrawMemoryPanel(const Panel& panel) {
  constexpr char kTitle[] = "Memory";
  if (!panel.timeline.memory) return DrawAbsent(panel, kTitle, "No device memory in this trace");
  const MemoryTrack& memory = *panel.timeline.memory;
  const double top = panel.scales.memory;
  const LevelPlot plot(panel, "##memory", top, ByteTicks(top, TickIntervals(panel)));

  std::vector<LegendEntry> legend;
  const auto stack = [&](const std::optional<Pyramid>& level, LegendEntry entry, Color edge) {
    if (!level) return;
    plot.Area(*level, entry.color, edge);
    legend.insert(legend.begin(), std::move(entry));
  };
  stack(memory.reserved, {memory.live ? "cached" : "reserved", kPalette.cached},
        kPalette.cached_edge);
  stack(memory.held,
        {"awaiting", kPalette.awaiting, Swatch::kArea, "freed, but held by queued work"},
        kPalette.awaiting_edge);
  stack(memory.live, {"live", kPalette.live}, kPalette.live_edge);
  if (memory.capacity) {
    const std::string label = "capacity " + FormatBytes(*memory.capacity);
    if (*memory.capacity <= top) {
      plot.Limit(*memory.capacity, label);
    } else {
      legend.push_back(OffScale(label));
    }
  }
  DrawFailedRequests(panel, plot);
  DrawTitle(panel, kTitle, legend);
  if (const auto pixel = panel.HoveredPixel()) {
    panel.overlay.readouts.push_back(ReadMemory(panel.timeline, *pixel));
  }
}

}  // namespace gpurewind
