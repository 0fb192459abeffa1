#include "schema/memory_history.h"

#include <algorithm>

namespace gpurewind::schema {
namespace {

constexpr size_t kLongestRequest = 1 << 14;  // in changes

// How many of the first changes leave a framework's allocator between two requests.
size_t SettledCount(std::span<const MemoryChange> changes) {
  bool is_serving = false;
  size_t count = changes.size();
  for (; count > 0 && changes.size() - count < kLongestRequest; --count) {
    const MemoryChange& change = changes[count - 1];
    const MemoryAction action = change.action();
    const bool is_frameworks =
        change.layer() == MemoryLayer::Framework || change.layer() == MemoryLayer::FrameworkPinned;
    if (is_frameworks && action == MemoryAction::Allocate) break;
    is_serving |= action == MemoryAction::OutOfMemory ||
                  (is_frameworks && action == MemoryAction::EmptyCache) ||
                  (action >= MemoryAction::SegmentAllocate && action <= MemoryAction::SegmentUnmap);
  }
  return is_serving ? count : changes.size();
}

}  // namespace

void MemoryHistory::FoldBefore(Time time) {
  if (!std::ranges::is_sorted(recent_, {}, &MemoryChange::time)) {
    std::ranges::stable_sort(recent_, {}, &MemoryChange::time);
  }
  std::ranges::sort(step_ends_);
  const std::span earlier(recent_.begin(),
                          std::ranges::lower_bound(recent_, time, {}, &MemoryChange::time));
  const std::span settled = earlier.first(SettledCount(earlier));

  auto step = step_ends_.begin();
  const auto end_steps_before = [&](Time limit) {
    for (; step != step_ends_.end() && *step < limit; ++step) trends_.EndStep(*step);
  };
  for (const MemoryChange& change : settled) {
    end_steps_before(change.time());
    held_.Apply(change, trends_);
  }
  end_steps_before(time);
  step_ends_.erase(step_ends_.begin(), step);
  recent_.erase(recent_.begin(), recent_.begin() + std::ssize(settled));
}

}  // namespace gpurewind::schema
