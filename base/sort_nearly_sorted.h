#pragma once

#include <algorithm>
#include <functional>
#include <vector>

namespace gpurewind {

// A stable sort that takes linear time if each row is near its place, as events by time are.
template <typename Iterator, typename Less>
void SortNearlySorted(Iterator first, Iterator last, const Less& less) {
  constexpr ptrdiff_t kShort = 16;
  if (last - first <= kShort) {
    for (Iterator row = std::is_sorted_until(first, last, less); row != last; ++row) {
      if (less(*row, row[-1])) std::rotate(std::upper_bound(first, row, *row, less), row, row + 1);
    }
    return;
  }
  const Iterator middle = first + (last - first) / 2;
  SortNearlySorted(first, middle, less);
  SortNearlySorted(middle, last, less);
  if (!less(*middle, middle[-1])) return;
  std::inplace_merge(std::upper_bound(first, middle, *middle, less), middle,
                     std::lower_bound(middle, last, middle[-1], less), less);
}

template <typename Row, typename Key = std::identity>
void SortNearlySorted(std::vector<Row>& rows, const Key& key = {}) {
  SortNearlySorted(rows.begin(), rows.end(), [&](const Row& a, const Row& b) {
    return std::invoke(key, a) < std::invoke(key, b);
  });
}

}  // namespace gpurewind
