#include "trace/derived/queue_entries.h"

#include <algorithm>
#include <new>
#include <ranges>

#include "base/sort_nearly_sorted.h"

namespace gpurewind::inline trace {

QueueEntries::QueueEntries(const Process& process)
    : calls_(process.calls.data()), operations_(process.operations.data()) {
  if (process.operations.size() >= kOwnRow) throw std::bad_alloc();
  rows_.reserve(process.operations.size());
  bool has_unlaunched = false;
  for (Index row = 0; row < process.operations.size(); ++row) {
    const Operation& operation = operations_[row];
    const bool estimated = operation.timing == Timing::Estimated;
    if (operation.call == kNoIndex) {
      has_unlaunched = true;
      rows_.push_back(AddOwnRow({operation.start, operation.start, operation.end, row, 1, kNoIndex,
                                 operation.stream, estimated}));
    } else if (row > 0 && operations_[row - 1].call == operation.call) {
      QueueEntry& graph = Edit(size() - 1);
      ++graph.operation_count;
      graph.end = std::max(graph.end, operation.end);
      graph.estimated |= estimated;
    } else {
      rows_.push_back(row);
    }
  }
  if (has_unlaunched) PlaceUnlaunched(process.streams.size());
}

QueueEntry& QueueEntries::Edit(size_t index) {
  Index& row = rows_[index];
  if (row < kOwnRow) row = AddOwnRow(WorkAt(row));
  return own_rows_[row - kOwnRow];
}

Index QueueEntries::CountIssuedBefore(Time time) const {
  const auto issued = [&](Index row) { return WorkAt(row).issued; };
  return static_cast<Index>(std::ranges::lower_bound(rows_, time, {}, issued) - rows_.begin());
}

Index QueueEntries::AddOwnRow(const QueueEntry& work) {
  own_rows_.push_back(work);
  return kOwnRow + static_cast<Index>(own_rows_.size() - 1);
}

// Work with no launch was issued before whatever ran after it on its stream.
void QueueEntries::PlaceUnlaunched(size_t stream_count) {
  std::vector<Index> by_start;
  by_start.reserve(size());
  for (Index index = 0; index < size(); ++index) {
    if (!(*this)[index].estimated) by_start.push_back(index);
  }
  SortNearlySorted(by_start, [&](Index index) { return (*this)[index].start; });
  std::vector<Time> next_issue(stream_count, kNever);
  for (const Index index : std::views::reverse(by_start)) {
    const QueueEntry work = (*this)[index];
    Time& next = next_issue[work.stream];
    next = std::min(next, work.issued);
    if (work.call == kNoIndex) Edit(index).issued = next;
  }
  SortNearlySorted(rows_, [&](Index row) {
    const QueueEntry work = WorkAt(row);
    return std::pair(work.issued, work.call != kNoIndex);
  });
}

}  // namespace gpurewind::inline trace
