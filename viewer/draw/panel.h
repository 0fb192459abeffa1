// What every panel on the time axis is given, and the parts that they have in common.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "viewer/draw/painter.h"
#include "viewer/model/scales.h"
#include "viewer/model/ticks.h"

namespace gpurewind::viewer {

// A label within a panel. It is drawn last, so that no mark's line crosses it.
struct Callout {
  float left;
  float middle;
  std::string text;
  Color ink;
  Color plate;
};

// What panels leave to be drawn over all of them, and what they found under the pointer.
struct Overlay {
  std::vector<Callout> callouts;
  std::vector<Readout> readouts;  // for the tooltip
  std::optional<Box> selected;
  std::optional<Box> partner;  // of the selected item: its launch, or what it launched
  std::optional<Item> hovered_item;
  std::optional<Index> hovered_process;
  std::optional<Time> hovered_mark;
};

struct Panel {
  const Painter& painter;
  const Column& column;
  const Timeline& timeline;
  const Scales& scales;
  TimeWindow window;
  const std::vector<Tick>& time_ticks;
  Box box;      // of the data; the title goes above it, and labels to its left
  Box visible;  // what scrolling leaves of the column
  float label_width;
  std::optional<ImVec2> pointer;
  Overlay& overlay;

  const Palette& palette() const { return painter.palette(); }
  int pixels() const { return static_cast<int>(box.width()); }
  // Stays just outside the box for times that are far outside the window.
  float X(double time) const;
  // At least a pixel wide.
  Box BoxOf(Time start, Time end, const Box& row) const;
  // The time under the pointer, if that is in the box.
  std::optional<TimeWindow> HoveredPixel() const;
  bool Shows(const Box& row) const { return row.bottom > visible.top && row.top < visible.bottom; }
};

// A panel's BoxOf, for loops over thousands of slices.
class Scale {
 public:
  explicit Scale(const Panel& panel)
      : start_(panel.window.start),
        pixels_per_time_(panel.pixels() / panel.window.length()),
        left_(panel.box.left - kOverhang),
        widest_(panel.pixels() + 2 * kOverhang) {}

  Box BoxOf(Time start, Time end, const Box& row) const {
    const int left = PixelOf(start);
    return {left_ + left, row.top, left_ + std::max(PixelOf(end), left + 1), row.bottom};
  }
  // How much of a pixel that much time fills.
  float Share(Time length) const {
    return std::min(static_cast<float>(length * pixels_per_time_), 1.0F);
  }

 private:
  static constexpr int kOverhang = 64;

  int PixelOf(Time time) const {
    return static_cast<int>(
        std::clamp((time - start_) * pixels_per_time_ + kOverhang, 0.0, widest_));
  }

  double start_;
  double pixels_per_time_;
  float left_;
  double widest_;
};

// Whether anything is known of that time.
bool Covers(const Timeline& timeline, const TimeWindow& pixel);

enum class Swatch { kArea, kLine, kDashes, kHatched, kNone };

struct LegendEntry {
  std::string label;
  Color color;
  Swatch swatch = Swatch::kArea;
  std::string gloss;  // shown if there is room
};

float TitleHeight(const Painter& painter);
void DrawTitle(const Panel& panel, std::string_view title, const std::vector<LegendEntry>& legend);

// The empty panel, with the time grid.
void DrawBackdrop(const Panel& panel);

// For a column that lacks what its neighbours show.
void DrawAbsent(const Panel& panel, std::string_view title, std::string_view message);

// Left of the box; muted unless given a colour.
void DrawLabel(const Panel& panel, float middle, std::string_view label, Color color = 0);

// Ticks whose labels fit side by side in `width`.
std::vector<Tick> FittingTimeTicks(const Painter& painter, const Timeline& timeline,
                                   const TimeWindow& window, float width);

}  // namespace gpurewind::viewer
