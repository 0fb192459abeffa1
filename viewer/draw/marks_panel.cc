#include "viewer/draw/marks_panel.h"

#include <algorithm>
#include <ranges>

namespace gpurewind::viewer {
namespace {

constexpr size_t kMaxRows = 2;

float RowHeight(const Painter& painter) { return painter.Px(22); }

Color ColorOf(const Palette& palette, MarkKind kind) {
  switch (kind) {
    case MarkKind::kOutOfMemory:
      return palette.bad;
    case MarkKind::kDeath:
      return palette.ink;
    case MarkKind::kLoss:
    case MarkKind::kBlindSpot:
      return palette.muted;
    default:
      return palette.caution;
  }
}

// Finds labels a place on either side of their mark, first come first served.
class LabelPlacer {
 public:
  LabelPlacer(const Box& strip, float row_height) : strip_(strip), row_height_(row_height) {}

  std::optional<Box> Place(float x, float width, float gap) {
    for (int row = 1; row * row_height_ <= strip_.height(); ++row) {
      const float top = strip_.bottom - row * row_height_;
      for (const float left : {x - width + 1, x}) {
        const Box box{left, top, left + width, top + row_height_};
        const auto collides = [&](const Box& other) {
          return other.top == top && other.left < box.right + gap && box.left < other.right + gap;
        };
        if (left < strip_.left || box.right > strip_.right) continue;
        if (std::ranges::any_of(taken_, collides)) continue;
        return taken_.emplace_back(box);
      }
    }
    return std::nullopt;
  }

 private:
  Box strip_;
  float row_height_;
  std::vector<Box> taken_;
};

void DrawThrough(const Panel& panel, MarkKind kind, Color color, const Slice& slice,
                 const Box& box) {
  const Painter& painter = panel.painter;
  const float x = std::floor(panel.X(slice.start));
  const Box line{x - painter.Px(1), box.top, x + painter.Px(1), box.bottom};
  if (kind == MarkKind::kLoss) {
    const float right = std::max(panel.X(slice.end), line.right);
    painter.Fill({line.left, box.top, right, box.bottom}, Faded(panel.palette().muted, 0.25F));
  } else if (kind == MarkKind::kOutOfMemory || kind == MarkKind::kDeath) {
    painter.Fill(line, color);
  } else if (kind != MarkKind::kBlindSpot) {
    painter.Fill({x, box.top, line.right, box.bottom}, Faded(color, 0.4F));
  }
}

}  // namespace

float MarksHeight(const Painter& painter, const Scales& scales) {
  if (scales.mark_kinds == 0) return 0;
  return std::min(scales.mark_kinds, kMaxRows) * RowHeight(painter) + painter.Px(6);
}

void DrawMarksPanel(const Panel& panel, const std::vector<Box>& below) {
  const Painter& painter = panel.painter;
  const Box& strip = panel.box;
  const float rail = strip.bottom - painter.Px(5);
  LabelPlacer placer({strip.left - panel.label_width, strip.top, strip.right, rail},
                     RowHeight(painter));
  struct Label {
    Box box;
    std::string text;
    Color color;
    const Mark* mark;
    float x;
  };
  std::vector<Label> labels;
  std::vector<std::tuple<MarkKind, Color, Slice>> visible;
  const auto add = [&](const MarkLane& lane, Color color, const std::string& prefix) {
    std::vector<std::string_view> named;
    const std::vector<Slice> slices = lane.lane.Fold(panel.window, panel.pixels());
    // The last of a kind is the likeliest to have ended the job.
    for (auto slice = slices.rbegin(); slice != slices.rend(); ++slice) {
      visible.emplace_back(lane.kind, color, *slice);
      const Mark& mark = lane.marks[slice->row];
      if (named.size() > kMaxRows || std::ranges::count(named, mark.label) > 0) continue;
      named.push_back(mark.label);
      const float x = std::max(std::floor(panel.X(slice->start)), strip.left);
      std::string text = painter.Fitted(prefix + mark.label, Face::kStrong, strip.width() * 0.7F);
      if (const auto box = placer.Place(x, painter.TagWidth(text), painter.Px(2))) {
        labels.push_back({*box, std::move(text), color, &mark, x});
      }
    }
  };
  const Timeline* replay = panel.column.trial().timeline.get();
  for (const MarkLane& lane : panel.timeline.marks.lanes()) {
    add(lane, ColorOf(panel.palette(), lane.kind), "");
    if (replay && lane.kind == MarkKind::kOutOfMemory) {
      add(replay->marks.lanes()[static_cast<size_t>(lane.kind)], panel.palette().what_if,
          "what if: ");
    }
  }

  // Backwards, so that the most important ends up on top.
  for (const auto& [kind, color, slice] : std::views::reverse(visible)) {
    const float left = std::max(std::floor(panel.X(slice.start)) - painter.Px(1), strip.left);
    const float right = std::max(panel.X(slice.end), left + 2 * painter.Px(1));
    painter.Fill({left, rail + painter.Px(1), std::min(right, strip.right), strip.bottom}, color);
  }
  for (const Box& box : below) {
    const Clip clip(box);
    for (const auto& [kind, color, slice] : std::views::reverse(visible)) {
      DrawThrough(panel, kind, color, slice, box);
    }
  }
  for (const Label& label : labels) {
    painter.Fill(
        {label.x - painter.Px(1), label.box.middle(), label.x + painter.Px(1), strip.bottom},
        label.color);
  }
  for (const Label& label : labels) {
    painter.Tag(label.box.left, label.box.middle(), label.text, InkOn(label.color), label.color);
  }

  if (!panel.pointer) return;
  for (const Label& label : labels) {
    if (!label.box.Contains(*panel.pointer)) continue;
    panel.overlay.readouts.push_back({label.mark->label, label.mark->detail});
    panel.overlay.hovered_mark = label.mark->start;
    return;
  }
  if (const auto pixel = panel.HoveredPixel()) {
    std::ranges::move(ReadMarks(panel.timeline, *pixel),
                      std::back_inserter(panel.overlay.readouts));
  }
}

}  // namespace gpurewind::viewer
