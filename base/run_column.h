#pragma once

#include <bit>
#include <cstdint>
#include <vector>

namespace gpurewind {

// A value for each row of a long table, where most rows repeat the one before. A repeat takes two
// bits, and any row is found in constant time.
template <typename Value>
class RunColumn {
 public:
  // Room that is never filled takes only addresses.
  void Reserve(size_t rows) {
    groups_.reserve(rows / kGroup + 1);
    values_.reserve(rows);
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
    return values_[group.earlier_values + std::popcount(changes_so_far) - 1];
  }
  const Value& back() const { return values_.back(); }
  size_t size() const { return size_; }

 private:
  static constexpr size_t kGroup = 64;

  struct Group {
    uint64_t changes;  // a bit for each row that begins a run
    size_t earlier_values;
  };

  std::vector<Group> groups_;
  std::vector<Value> values_;  // one for each run
  size_t size_ = 0;
};

}  // namespace gpurewind
