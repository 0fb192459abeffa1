// For the tables into which another tool's file is parsed. Reading a snapshot takes about a fifth
// longer without them.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <vector>

namespace gpurewind::inline trace::formats {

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

}  // namespace gpurewind::inline trace::formats
