#pragma once

#include <cstdint>
#include <vector>

#include "base/tables.h"

namespace gpurewind {

// A value for each row of a long table, where most rows repeat the one before. A repeat takes two
// bits, and any row is found in constant time.
template <typename Value>
class RunColumn {
 public:
  // Room that is never filled takes only addresses.
  void Reserve(size_t rows) {
    groups_.reserve(rows / kGroup + 1);
    ReserveRows(values_, rows);
  }

  void Append(const Value& value) {
    if (size_ % kGroup == 0) groups_.push_back({0, values_.size()});
    if (values_.empty() || values_.back() != value) {
      groups_.back().changes |= uint64_t{1} << size_ % kGroup;
      values_.push_back(value);
    }
    ++size_;
  }

  const Value& operator[](size_t row) const {
    const Group& group = groups_[row / kGroup];
    const uint64_t changes_so_far = group.changes << (kGroup - 1 - row % kGroup);
    return values_[group.earlier_values + CountBits(changes_so_far) - 1];
  }
  const Value& back() const { return values_.back(); }
  size_t size() const { return size_; }

 private:
  static constexpr size_t kGroup = 64;

  // Where the instruction cannot be assumed, std::popcount is a call into a shared library.
  static size_t CountBits(uint64_t bits) {
    bits -= bits >> 1 & 0x5555'5555'5555'5555;
    bits = (bits & 0x3333'3333'3333'3333) + (bits >> 2 & 0x3333'3333'3333'3333);
    return ((bits + (bits >> 4)) & 0x0F0F'0F0F'0F0F'0F0F) * 0x0101'0101'0101'0101 >> 56;
  }

  struct Group {
    uint64_t changes;  // a bit for each row that begins a run
    size_t earlier_values;
  };

  std::vector<Group> groups_;
  std::vector<Value> values_;  // one for each run
  size_t size_ = 0;
};

}  // namespace gpurewind
