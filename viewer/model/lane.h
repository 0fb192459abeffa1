#pragma once

#include <optional>
#include <vector>

#include "replay/trace/trace.h"
#include "viewer/model/time_window.h"

namespace gpurewind {

struct LaneItem {
  Time start;
  Time end;
  Index row;  // in the owner's table
};

// One item, or several that together are no wider than a pixel.
struct Slice {
  Time start;
  Time end;
  Time busy;     // how much of it the items cover
  size_t count;  // of items
  Index row;     // of the item in the middle of the busy time
};

// A row of intervals, such as a stream's operations, whose drawing costs by the pixel. Where items
// overlap, the one that began last is on top.
class Lane {
 public:
  Lane() = default;
  explicit Lane(std::vector<LaneItem> items);

  // What the window shows, in order: at most about two slices for each pixel.
  std::vector<Slice> Fold(const TimeWindow& window, int pixels) const;

  // The slice nearest to `time`, if there is one within `tolerance`.
  std::optional<Slice> Find(double time, double tolerance, double pixel_length) const;

  bool empty() const { return pieces_.empty(); }

 private:
  // A visible part of an item. The totals include it.
  struct Piece {
    Time start;
    Time end;
    Time total_busy;
    Index total_items;
    Index row;
  };

  void Append(Time start, Time end, Index row, bool begins_item);
  Slice Join(size_t first, size_t last) const;

  std::vector<Piece> pieces_;
};

}  // namespace gpurewind
