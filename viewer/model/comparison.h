// The traces on screen, and what they share: one time window and one set of vertical scales.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "viewer/model/summary.h"
#include "viewer/model/time_window.h"
#include "viewer/model/timeline.h"

namespace gpurewind {

struct Choice {
  Subject subject;
  std::string label;  // "rank 3, GPU 0"
};

// One trace, and the device of it that is shown.
struct Column {
  std::string name;
  std::shared_ptr<const Trace> trace;
  std::vector<Choice> choices;  // never empty
  size_t chosen = 0;
  Timeline timeline;
  Summary summary;
};

// What the panels must make room for. A panel with no data has 0.
struct Scales {
  double queue = 0;
  double memory = 0;
  size_t lanes = 0;
  size_t mark_kinds = 0;
  std::vector<uint64_t> streams;  // deepest queue first, so that colours agree between columns
};

class Comparison {
 public:
  // Opens on the device that failed, or else on the one that the first trace shows.
  void Add(std::string name, Trace trace);

  // The other columns follow, where they have the same rank and device.
  void Choose(size_t column, size_t choice);

  void Zoom(double fraction, double factor) { window_ = window_.Zoomed(fraction, factor, whole_); }
  void Pan(double fraction) { window_ = window_.Panned(fraction, whole_); }
  void Fit() { window_ = whole_; }

  // The same for all columns, except that a mere order of events is stretched to the others' time.
  TimeWindow WindowOf(const Column& column) const;

  const std::vector<Column>& columns() const { return columns_; }
  const Scales& scales() const { return scales_; }

 private:
  void Rescale();
  TimeWindow OpeningWindow() const;

  std::vector<Column> columns_;
  Scales scales_;
  double longest_ = 1;
  TimeWindow whole_;
  TimeWindow window_;
};

}  // namespace gpurewind
