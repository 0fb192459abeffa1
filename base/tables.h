// For vectors with a row for every event.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

namespace gpurewind {

inline constexpr size_t kHugePage = 2 << 20;

// Asks for huge pages. Faulting memory in 4 KiB at a time takes longer than filling it.
inline void PreferHugePages(const void* memory, size_t bytes) {
  const auto address = reinterpret_cast<uintptr_t>(memory);
  const uintptr_t first = (address + kHugePage - 1) / kHugePage * kHugePage;
  const uintptr_t end = (address + bytes) / kHugePage * kHugePage;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
}

template <typename Row>
void ReserveRows(std::vector<Row>& rows, size_t count) {
  rows.reserve(count);
  PreferHugePages(rows.data(), count * sizeof(Row));
}

template <typename Row>
std::vector<Row> MakeRows(size_t count, const Row& row = {}) {
  std::vector<Row> rows;
  ReserveRows(rows, count);
  rows.resize(count, row);
  return rows;
}

// Prefetches a later row. The processor's own prefetcher does not follow a loop over several
// tables.
template <typename Row>
void FetchAhead(const std::vector<Row>& rows, size_t row) {
  constexpr size_t kAhead = 16;
  if (row + kAhead < rows.size()) __builtin_prefetch(&rows[row + kAhead]);
}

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
