// What every panel on the time axis is given, and the parts that they have in common.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "viewer/draw/painter.h"
#include "viewer/model/comparison.h"
#include "viewer/model/readout.h"
#include "viewer/model/ticks.h"

namespace gpurewind {

// A label within a panel. It is drawn last, so that no mark's line crosses it.
struct Callout {
  float left;
  float middle;
  std::string text;
  Color ink;
  Color plate;
};

// What panels leave to be drawn over all of them.
struct Overlay {
  std::vector<Callout> callouts;
  std::vector<Readout> readouts;  // for the tooltip
};

struct Panel {
  const Painter& painter;
  const Timeline& timeline;
  const Scales& scales;
  TimeWindow window;
  const std::vector<Tick>& time_ticks;
  Box box;  // of the data; the title goes above it, and labels to its left
  float label_width;
  std::optional<ImVec2> pointer;
  Overlay& overlay;

  int pixels() const { return static_cast<int>(box.width()); }
  // Stays just outside the box for times that are far outside the window.
  float X(double time) const;
  // The time under the pointer, if that is in the box and the trace covers it.
  std::optional<TimeWindow> HoveredPixel() const;
};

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

// Explains the blank stretch after the trace's end, or says that the end is out of sight.
void DrawEnd(const Panel& panel);

// For a column that lacks what its neighbours show.
void DrawAbsent(const Panel& panel, std::string_view title, std::string_view message);

void DrawLabel(const Panel& panel, float middle, std::string_view label);

// Ticks whose labels fit side by side in `width`.
std::vector<Tick> FittingTimeTicks(const Painter& painter, const Timeline& timeline,
                                   const TimeWindow& window, float width);
void DrawTimeAxis(const Panel& panel);

}  // namespace gpurewind
