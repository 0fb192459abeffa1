#include "replay/engine/host_actions.h"

#include <utility>

namespace gpurewind::replay {
namespace {

enum Flag : uint8_t {
  kKindBits = 3,
  kWaits = 1 << 2,
  kMayPace = 1 << 3,
  kSkipsIndexes = 1 << 4,
  kHasWork = 1 << 5,
  kHasLinks = 1 << 6,
  kHasCost = 1 << 7,
};

// More than actions take on average, so that a list seldom has to move.
constexpr size_t kBytesReservedPerStep = 10;
// Flags, five indexes and two times.
constexpr size_t kMaxBytesOfStep = 1 + 5 * 5 + 2 * 10;

void PutVarint(uint8_t*& next, uint64_t number) {
  for (; number >= 0x80; number >>= 7) *next++ = static_cast<uint8_t>(number | 0x80);
  *next++ = static_cast<uint8_t>(number);
}

template <typename Number>
Number TakeVarint(const uint8_t*& next) {
  uint64_t number = 0;
  int shift = 0;
  for (; *next >= 0x80; shift += 7) number |= uint64_t{*next++ & 0x7FU} << shift;
  return static_cast<Number>(number | uint64_t{*next++} << shift);
}

// A link leads to an earlier action, so a distance of 0 is free to mean none.
Index DistanceOf(Index link, Index from) { return link == kNoIndex ? 0 : from - link; }
Index LinkAt(Index distance, Index from) { return distance == 0 ? kNoIndex : from - distance; }

}  // namespace

void HostActionList::Reserve(size_t steps) { bytes_.reserve(steps * kBytesReservedPerStep); }

void HostActionList::Append(const HostAction& step) {
  const auto kind = static_cast<uint8_t>(step.kind);
  const Index skipped = step.index - std::exchange(latest_.index, step.index) - 1;
  const bool has_work = step.work != kNoIndex;
  const bool has_links = step.starts_after != kNoIndex || step.issues_after != kNoIndex;
  if (bytes_.size() < used_ + kMaxBytesOfStep) bytes_.resize(used_ + 8 * kMaxBytesOfStep);
  uint8_t* next = bytes_.data() + used_;
  *next++ = static_cast<uint8_t>(kind | (step.waits ? kWaits : 0) | (step.may_pace ? kMayPace : 0) |
                                 (skipped != 0 ? kSkipsIndexes : 0) | (has_work ? kHasWork : 0) |
                                 (has_links ? kHasLinks : 0) | (step.cost != 0 ? kHasCost : 0));
  if (skipped != 0) PutVarint(next, skipped);
  PutVarint(next, step.row - std::exchange(latest_.row_by_kind[kind], step.row));
  if (has_work) PutVarint(next, step.work - std::exchange(latest_.work, step.work));
  if (has_links) {
    PutVarint(next, DistanceOf(step.starts_after, step.index));
    PutVarint(next, DistanceOf(step.issues_after, step.index));
  }
  PutVarint(next, step.think);
  if (step.cost != 0) PutVarint(next, step.cost);
  used_ = next - bytes_.data();
  ++size_;
}

void HostActionList::Iterator::Read() {
  const uint8_t* next = next_;
  const uint8_t flags = *next++;
  const auto has = [&](Flag flag) { return (flags & flag) != 0; };
  step_.kind = static_cast<HostAction::Kind>(flags & kKindBits);
  step_.waits = has(kWaits);
  step_.may_pace = has(kMayPace);
  step_.index = latest_.index += 1 + (has(kSkipsIndexes) ? TakeVarint<Index>(next) : 0);
  step_.row = latest_.row_by_kind[flags & kKindBits] += TakeVarint<Index>(next);
  step_.work = has(kHasWork) ? latest_.work += TakeVarint<Index>(next) : kNoIndex;
  step_.starts_after = has(kHasLinks) ? LinkAt(TakeVarint<Index>(next), step_.index) : kNoIndex;
  step_.issues_after = has(kHasLinks) ? LinkAt(TakeVarint<Index>(next), step_.index) : kNoIndex;
  step_.think = TakeVarint<Time>(next);
  step_.cost = has(kHasCost) ? TakeVarint<Time>(next) : 0;
  next_ = next;
}

}  // namespace gpurewind::replay
