#include "viewer/model/lane.h"

#include <algorithm>
#include <cmath>

namespace gpurewind {

Lane::Lane(std::vector<LaneItem> items) {
  std::ranges::stable_sort(items, {},
                           [](const LaneItem& item) { return std::pair(item.start, -item.end); });
  pieces_.reserve(items.size());
  std::vector<LaneItem> covered;
  for (size_t i = 0; i < items.size(); ++i) {
    const LaneItem& item = items[i];
    const Time next = i + 1 < items.size() ? items[i + 1].start : kNever;
    Append(item.start, std::clamp(item.end, item.start, next), item.row, true);
    covered.push_back(item);
    while (!covered.empty() && pieces_.back().end < next) {
      const LaneItem top = covered.back();
      const Time now = pieces_.back().end;
      if (top.end > now) Append(now, std::min(top.end, next), top.row, false);
      if (top.end <= next) covered.pop_back();
    }
    while (!covered.empty() && covered.back().end <= next) covered.pop_back();
  }
}

void Lane::Append(Time start, Time end, Index row, bool begins_item) {
  const Piece last = pieces_.empty() ? Piece{} : pieces_.back();
  pieces_.push_back(
      {start, end, last.total_busy + (end - start), last.total_items + (begins_item ? 1 : 0), row});
}

Slice Lane::Join(size_t first, size_t last) const {
  const Time busy_before = first == 0 ? 0 : pieces_[first - 1].total_busy;
  const Time busy = pieces_[last - 1].total_busy - busy_before;
  const auto middle = std::ranges::lower_bound(pieces_.begin() + first, pieces_.begin() + last,
                                               busy_before + busy / 2, {}, &Piece::total_busy);
  const size_t count = 1 + pieces_[last - 1].total_items - pieces_[first].total_items;
  return {pieces_[first].start, pieces_[last - 1].end, busy, count, middle->row};
}

std::vector<Slice> Lane::Fold(const TimeWindow& window, int pixels) const {
  const double pixel_length = window.length() / pixels;
  const auto end_of = [](const Piece& piece) { return static_cast<double>(piece.end); };
  std::vector<Slice> slices;
  auto first = std::ranges::lower_bound(pieces_, window.start, {}, end_of);
  while (first != pieces_.end() && first->start <= window.end) {
    const auto last =
        std::ranges::upper_bound(first + 1, pieces_.end(), first->start + pixel_length, {}, end_of);
    slices.push_back(Join(first - pieces_.begin(), last - pieces_.begin()));
    first = last;
  }
  return slices;
}

std::optional<Slice> Lane::Find(double time, double tolerance, double pixel_length) const {
  const int pixels = std::max(1, static_cast<int>(std::lround(2 * tolerance / pixel_length)));
  const std::vector<Slice> near = Fold({time - tolerance, time + tolerance}, pixels);
  if (near.empty()) return std::nullopt;
  return std::ranges::min(
      near, {}, [&](const Slice& slice) { return std::max(slice.start - time, time - slice.end); });
}

}  // namespace gpurewind
