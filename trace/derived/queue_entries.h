#pragma once

#include <deque>
#include <vector>

#include "trace/model/trace.h"

namespace gpurewind::inline trace {

// What takes one place in a queue: an operation, or all the nodes of one graph launch.
struct QueueEntry {
  // For work with no recorded launch, the latest moment at which it can have been issued.
  Time issued = 0;
  Time start = 0;
  Time end = 0;
  Index first_operation = 0;
  Index operation_count = 1;
  Index call = kNoIndex;
  Index stream = 0;
  bool estimated = false;
};

// A process's works, in issue order. Most are one operation with its launch, and are read from
// those rows when asked for, so the process's calls and operations must stay where they are.
class QueueEntries {
 public:
  class Iterator {
   public:
    // NOLINTBEGIN: the standard library fixes these names.
    using value_type = QueueEntry;
    using difference_type = ptrdiff_t;
    // NOLINTEND

    Iterator() = default;
    Iterator(const QueueEntries& works, size_t index) : works_(&works), index_(index) {}

    QueueEntry operator*() const { return (*works_)[index_]; }
    Iterator& operator++() {
      ++index_;
      return *this;
    }
    Iterator operator++(int) { return {*works_, index_++}; }
    bool operator==(const Iterator&) const = default;

   private:
    const QueueEntries* works_ = nullptr;
    size_t index_ = 0;
  };

  QueueEntries() = default;
  explicit QueueEntries(const Process& process);

  // Inlined, it reads only the fields that are used.
  [[gnu::always_inline]] QueueEntry operator[](size_t index) const { return WorkAt(rows_[index]); }
  // Gives the work a row of its own, which no longer follows the process's.
  QueueEntry& Edit(size_t index);

  Index CountIssuedBefore(Time time) const;

  size_t size() const { return rows_.size(); }
  bool empty() const { return rows_.empty(); }
  Iterator begin() const { return {*this, 0}; }
  Iterator end() const { return {*this, size()}; }

 private:
  static constexpr Index kOwnRow = Index{1} << 31;

  [[gnu::always_inline]] QueueEntry WorkAt(Index row) const {
    if (row >= kOwnRow) return own_rows_[row - kOwnRow];
    const Operation& operation = operations_[row];
    const Call& call = calls_[operation.call];
    return {.issued = call.start,
            .start = operation.start,
            .end = operation.end,
            .first_operation = row,
            .call = operation.call,
            .stream = call.stream != kNoIndex ? call.stream : operation.stream,
            .estimated = operation.timing == Timing::Estimated};
  }

  Index AddOwnRow(const QueueEntry& work);
  void PlaceUnlaunched(size_t stream_count);

  const Call* calls_ = nullptr;
  const Operation* operations_ = nullptr;
  std::vector<Index> rows_;  // an operation, or kOwnRow plus a position in own_rows_
  std::deque<QueueEntry> own_rows_;
};

}  // namespace gpurewind::inline trace
