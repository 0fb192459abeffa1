#pragma once

#include <vector>

#include "replay/trace/series.h"
#include "viewer/model/time_window.h"

namespace gpurewind {

struct Extremes {
  int64_t low;
  int64_t high;

  bool operator==(const Extremes&) const = default;
};

// A series may have millions of points to a pixel. This keeps their extremes at several
// resolutions, so that drawing it costs by the pixel and still shows a spike of one event.
class Pyramid {
 public:
  explicit Pyramid(Series series);

  // For each pixel: the value carried into it, and every value set within it.
  std::vector<Extremes> Sample(const TimeWindow& window, int pixels) const;

  int64_t At(Time time) const { return series_.At(time); }
  int64_t peak() const { return peak_; }

 private:
  // Over the points in [first, last), and the value before them.
  Extremes Over(size_t first, size_t last) const;

  Series series_;
  std::vector<std::vector<Extremes>> levels_;  // each a fraction as long as the one before
  int64_t peak_;
};

}  // namespace gpurewind
