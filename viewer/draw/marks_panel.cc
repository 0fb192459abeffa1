#include "viewer/draw/marks_panel.h"

#include <algorithm>

namespace gpurewind {
namespace {

constexpr size_t kMostRows = 3;

float RowHeight(const Painter& painter) { return painter.Px(23); }

Color ColorOf(MarkKind kind) {
  switch (kind) {
    case MarkKind::kOutOfMemory:
      return kPalette.bad;
    case MarkKind::kDeath:
      return kPalette.ink;
    case MarkKind::kFailedCall:
    case MarkKind::kOpenCall:
      return kPalette.caution;
    default:
      return kPalette.muted;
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

void DrawThrough(const Panel& panel, MarkKind kind, const Slice& slice, const Box& box) {
  const Painter& painter = panel.painter;
  const float x = std::floor(panel.X(slice.start));
  const Box line{x - painter.Px(1), box.top, x + painter.Px(1), box.bottom};
  if (kind == MarkKind::kLoss) {
    const float right = std::max(panel.X(slice.end), line.right);
    painter.Fill({line.left, box.top, right, box.bottom}, Faded(kPalette.muted, 0.25F));
  } else if (kind == MarkKind::kOutOfMemory || kind == MarkKind::kDeath) {
    painter.Fill(line, ColorOf(kind));
  } else if (kind != MarkKind::kBlindSpot) {
    painter.Fill({x, box.top, line.right, box.bottom}, Faded(ColorOf(kind), 0.4F));
  }
}

}  // namespace

float MarksHeight(const Painter& painter, const Scales& scales) {
  if (scales.mark_kinds == 0) return 0;
  return std::min(scales.mark_kinds, kMostRows) * RowHeight(painter) + painter.Px(6);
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
    MarkKind kind;
    const Mark* mark;
    float x;
  };
  std::vector<Label> labels;
  std::vector<std::pair<MarkKind, Slice>> visible;
  for (const MarkLane& lane : panel.timeline.marks.lanes()) {
    std::vector<std::string_view> named;
    const std::vector<Slice> slices = lane.lane.Fold(panel.window, panel.pixels());
    // The last of a kind is the likeliest to have ended the job.
    for (auto slice = slices.rbegin(); slice != slices.rend(); ++slice) {
      visible.emplace_back(lane.kind, *slice);
      const Mark& mark = lane.marks[slice->row];
      if (named.size() >= kMostRows || std::ranges::count(named, mark.label) > 0) continue;
      named.push_back(mark.label);
      const float x = std::max(std::floor(panel.X(slice->start)), strip.left);
      std::string text = painter.Fitted(mark.label, Face::kStrong, strip.width() / 2);
      if (const auto box = placer.Place(x, painter.TagWidth(text), painter.Px(2))) {
        labels.push_back({*box, std::move(text), lane.kind, &mark, x});
      }
    }
  }

  // Backwards, so that the most important ends up on top.
  for (auto each = visible.rbegin(); each != visible.rend(); ++each) {
    const auto& [kind, slice] = *each;
    const float left = std::max(std::floor(panel.X(slice.start)) - painter.Px(1), strip.left);
    const float right = std::clamp(panel.X(slice.end), left + 2 * painter.Px(1), FLT_MAX);
    painter.Fill({left, rail + painter.Px(1), std::min(right, strip.right), strip.bottom},
                 ColorOf(kind));
    for (const Box& box : below) {
      const Clip clip(box);
      DrawThrough(panel, kind, slice, box);
    }
  }
  for (auto label = labels.rbegin(); label != labels.rend(); ++label) {
    const Color color = ColorOf(label->kind);
    const float middle = label->box.top + label->box.height() / 2;
    painter.Fill({label->x - painter.Px(1), middle, label->x + painter.Px(1), strip.bottom}, color);
    painter.Tag(label->box.left, middle, label->text, kPalette.panel, color);
  }

  if (!panel.pointer) return;
  for (const Label& label : labels) {
    if (!label.box.Contains(*panel.pointer)) continue;
    panel.overlay.readouts.push_back({label.mark->label, label.mark->detail});
    return;
  }
  if (const auto pixel = panel.HoveredPixel()) {
    for (Readout& readout : ReadMarks(panel.timeline, *pixel)) {
      panel.overlay.readouts.push_back(std::move(readout));
    }
  }
}

}  // namespace gpurewind
