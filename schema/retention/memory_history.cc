#include "schema/retention/memory_history.h"

#include <algorithm>

namespace gpurewind::schema {
namespace {

constexpr size_t kMaxRequestLength = 1 << 14;  // in changes

// Unlike a pointer to the member, this is inlined.
constexpr auto kTimeOf = [](const MemoryChange& change) { return change.time(); };

bool IsFrameworks(const MemoryChange& change) {
  return change.layer() == MemoryLayer::Framework || change.layer() == MemoryLayer::FrameworkPinned;
}

// How many of the first changes leave the allocator between two requests.
size_t SettledCount(std::span<const MemoryChange> changes) {
  const std::span latest = changes.last(std::min(changes.size(), kMaxRequestLength));
  const bool has_framework = std::ranges::any_of(latest, IsFrameworks);
  size_t settled = changes.size();
  for (size_t index = changes.size(); index-- > changes.size() - latest.size();) {
    const MemoryAction action = changes[index].action();
    const bool is_frameworks = IsFrameworks(changes[index]);
    if (action == MemoryAction::Allocate && is_frameworks == has_framework) break;
    if (action == MemoryAction::OutOfMemory ||
        (is_frameworks && action == MemoryAction::EmptyCache) ||
        (action >= MemoryAction::SegmentAllocate && action <= MemoryAction::SegmentUnmap)) {
      settled = index;
    }
  }
  return settled;
}

}  // namespace

void MemoryHistory::FoldBefore(Time time) {
  if (!std::ranges::is_sorted(recent_, {}, kTimeOf)) {
    std::ranges::stable_sort(recent_, {}, kTimeOf);
  }
  std::ranges::sort(step_ends_);
  const std::span earlier(recent_.begin(), std::ranges::lower_bound(recent_, time, {}, kTimeOf));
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
