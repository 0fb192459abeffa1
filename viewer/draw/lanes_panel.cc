#include "viewer/draw/lanes_panel.h"

#include <fmt/format.h>

#include <algorithm>

namespace gpurewind {
namespace {

void DrawName(const Panel& panel, const Box& box, Index row, bool is_hatched) {
  const Painter& painter = panel.painter;
  const float left = std::max(box.left, panel.box.left) + painter.Px(4);
  const float room = std::min(box.right, panel.box.right) - painter.Px(4) - left;
  if (room < painter.Px(32) || box.height() < painter.Px(13)) return;
  std::string name = OperationName(panel.timeline, row);
  if (name.starts_with("void ")) name.erase(0, 5);
  painter.Text(left, box.top + box.height() / 2, painter.Fitted(name, Face::kSmall, room),
               Face::kSmall, is_hatched ? kPalette.ink : kPalette.panel);
}

void DrawLane(const Panel& panel, const Lane& lane, float top, float bottom) {
  const Painter& painter = panel.painter;
  const Timeline& timeline = panel.timeline;
  const double pixel_length = panel.window.length() / panel.pixels();
  std::vector<Box> estimated;
  std::vector<std::tuple<Box, Index, bool>> named;
  for (const Slice& slice : lane.Fold(panel.window, panel.pixels())) {
    const float left = std::floor(panel.X(slice.start));
    Box box{left, top, std::max(std::floor(panel.X(slice.end)), left + 1), bottom};
    const bool is_estimate =
        timeline.subject.process->operations[slice.row].timing == Timing::Estimated;
    if (is_estimate && !estimated.empty() && estimated.back().right >= box.left - 1) {
      estimated.back().right = box.right;
    } else if (is_estimate) {
      estimated.push_back(box);
    }
    // A hairline sets neighbours apart; what is thinner than a pixel is as dark as it is busy.
    if (box.width() >= painter.Px(4)) box.right -= 1;
    const auto busy = static_cast<float>(std::min(slice.busy / pixel_length, 1.0));
    const Color color = kPalette.work[static_cast<size_t>(timeline.work[slice.row])];
    painter.Fill(box, Faded(color, (0.45F + 0.55F * busy) * (is_estimate ? 0.6F : 1.0F)));
    if (slice.count == 1) named.emplace_back(box, slice.row, is_estimate);
  }
  for (const Box& box : estimated) painter.Hatch(box, Faded(kPalette.panel, 0.55F));
  for (const auto& [box, row, is_estimate] : named) DrawName(panel, box, row, is_estimate);
}

std::vector<LegendEntry> Legend(const Timeline& timeline) {
  std::vector<LegendEntry> legend;
  if (timeline.has_estimates) {
    legend.push_back({"estimated times", kPalette.muted, Swatch::kHatched, "not measured"});
  }
  for (size_t work = 0; work < kWorkKinds; ++work) {
    if (!timeline.has_work[work]) continue;
    legend.push_back({WorkName(static_cast<Work>(work)), kPalette.work[work]});
  }
  return legend;
}

}  // namespace

void DrawLanesPanel(const Panel& panel, size_t first, size_t rows) {
  const std::vector<StreamLane>& lanes = panel.timeline.lanes;
  if (lanes.empty()) return DrawAbsent(panel, "Streams", "No operations in this trace");
  const size_t shown = std::min(rows, lanes.size());
  first = std::min(first, lanes.size() - shown);
  DrawTitle(panel,
            shown == lanes.size()
                ? "Streams"
                : fmt::format("Streams {}–{} of {}", first + 1, first + shown, lanes.size()),
            Legend(panel.timeline));
  DrawBackdrop(panel);

  const float pitch = std::floor(panel.box.height() / rows);
  const float inset = panel.painter.Px(pitch > panel.painter.Px(20) ? 3 : 1);
  const float widest =
      panel.painter.Width(fmt::format("stream {}", lanes.back().stream), Face::kSmall);
  const char* prefix = widest + panel.painter.Px(6) <= panel.label_width ? "stream " : "";
  const std::optional<TimeWindow> pixel = panel.HoveredPixel();
  for (size_t row = 0; row < shown; ++row) {
    const StreamLane& lane = lanes[first + row];
    const float top = panel.box.top + row * pitch;
    DrawLabel(panel, top + pitch / 2, fmt::format("{}{}", prefix, lane.stream));
    const Clip clip(panel.box);
    DrawLane(panel, lane.lane, top + inset, top + pitch - inset);
    if (!pixel || panel.pointer->y < top || panel.pointer->y >= top + pitch) continue;
    if (auto readout = ReadLane(panel.timeline, lane, *pixel)) {
      panel.overlay.readouts.push_back(std::move(*readout));
    }
  }
}

}  // namespace gpurewind
