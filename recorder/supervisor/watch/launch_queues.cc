#include "recorder/supervisor/watch/launch_queues.h"

#include <algorithm>

#include "recorder/marker_spacing.h"
#include "schema/rings/ring_layout.h"

namespace gpurewind::recorder {
namespace {

using schema::CallFlag;
using schema::CallKind;

// A launch blocks when about half as many are queued, so older ones have finished.
constexpr size_t kMaxQueued = 2048;
constexpr size_t kMaxKinds = 1 << 16;
constexpr size_t kMaxStreams = 4096;
// An operation may take this many times its last length.
constexpr int kSlack = 2;

}  // namespace

void LaunchQueues::NoteCall(const schema::CallEntry& entry, Time end) {
  const CallKind kind = entry.kind();
  if (Has(entry.flags(), CallFlag::Captured)) return;
  if (kind == CallKind::DeviceSynchronize) {
    // Its streams start afresh, which also drops those that have been destroyed.
    for (auto item = queues_.begin(); item != queues_.end();) {
      Queue& queue = item->second;
      const bool is_drained = queue.device == entry.device();
      if (is_drained) NoteWait(queue, entry.time(), end);
      const bool is_unused = queue.operations.empty() && queue.finished_since_wait.empty();
      item = is_drained && is_unused ? queues_.erase(item) : std::next(item);
    }
    return;
  }
  const bool is_launch = kind >= CallKind::Kernel && kind <= CallKind::HostFunction;
  if (entry.stream() == kNoIndex || (!is_launch && kind != CallKind::StreamSynchronize)) return;
  Queue& queue = queues_[entry.stream()];
  queue.device = entry.device();
  if (!is_launch) {
    NoteWait(queue, entry.time(), end);
  } else {
    constexpr uint64_t kOdd = 0x9E37'79B9'7F4A'7C15;
    const uint64_t name = uint64_t{entry.label()} << 8 | static_cast<uint8_t>(kind);
    std::deque<Operation>& operations = queue.operations;
    const bool is_latest = operations.empty() || operations.back().launched <= end;
    operations.insert(is_latest
                          ? operations.end()
                          : std::ranges::upper_bound(operations, end, {}, &Operation::launched),
                      {end, (name * kOdd + entry.bytes()) * kOdd + entry.object()});
    if (kind == CallKind::HostFunction) queue.last_host_function = end;
    if (Has(entry.flags(), CallFlag::WaitsForItself)) Finish(queue, end, end);
    // A marker may be read before the launches that it speaks of.
    const bool is_full = queue.operations.size() > kMaxQueued;
    Finish(queue, is_full ? queue.operations.front().launched : queue.finished_by, 0);
  }
  if (queues_.size() > kMaxStreams) queues_.erase(queues_.begin());
}

void LaunchQueues::NoteCollective(const schema::CollectiveCall& collective) {
  if (collective.stream() != kNoIndex) {
    queues_[collective.stream()].last_collective = collective.time();
  }
}

void LaunchQueues::NoteMarker(const schema::StreamProgress& marker) {
  has_markers_ = true;
  Finish(queues_[marker.stream()], marker.issued_by(), marker.time());
}

void LaunchQueues::NoteWait(Queue& queue, Time start, Time end) {
  Finish(queue, start, end);
  queue.last_wait = std::max(queue.last_wait, start);
  std::erase_if(queue.finished_since_wait, [&](Time launched) { return launched <= start; });
}

// `time` is 0 if it is not known when they finished.
void LaunchQueues::Finish(Queue& queue, Time launched_by, Time time) {
  queue.finished_by = std::max(queue.finished_by, launched_by);
  std::deque<Operation>& operations = queue.operations;
  const auto end = std::ranges::find_if(
      operations, [&](const Operation& each) { return each.launched > queue.finished_by; });
  const int64_t count = end - operations.begin();
  const Time took = std::max<Time>(time - std::max(queue.last_finish, launched_by), 0);
  queue.last_finish = std::max(queue.last_finish, time);
  if (count == 0) return;
  if (lengths_.size() > kMaxKinds) lengths_.clear();
  for (auto each = operations.begin(); each != end; ++each) {
    Time& length = lengths_[each->kind];
    if (time != 0) length = took / count;
    if (each->launched > queue.last_wait) queue.finished_since_wait.push_back(each->launched);
  }
  while (queue.finished_since_wait.size() > kMaxQueued) queue.finished_since_wait.pop_front();
  operations.erase(operations.begin(), end);
}

int64_t LaunchQueues::Unwatched(uint32_t stream, const Queue& queue) const {
  const int64_t queued = std::ssize(queue.operations);
  if (!has_markers_ || stream >= schema::kProgressWords) return queued;
  return std::min(queued, MostOperationsToNextMarker(std::ssize(queue.finished_since_wait)));
}

bool LaunchQueues::IsBehind() const {
  return std::ranges::any_of(queues_, [&](const auto& item) {
    return Unwatched(item.first, item.second) < std::ssize(item.second.operations);
  });
}

bool LaunchQueues::MayHoldUpHost() const {
  return IsBehind() || std::ranges::any_of(queues_, [](const auto& item) {
           const Queue& queue = item.second;
           return std::max(queue.last_collective, queue.last_host_function) > queue.finished_by;
         });
}

DeviceSilence LaunchQueues::SilenceAllowed(Time stall_after, bool is_waiting) const {
  // A collective that waits for its peers holds up the other streams too, whatever is on them.
  const bool has_collective = std::ranges::any_of(queues_, [](const auto& item) {
    return item.second.last_collective > item.second.finished_by;
  });
  const bool may_be_slow = !has_collective && (is_waiting || MayHoldUpHost());
  DeviceSilence silence{stall_after, stall_after};
  for (const auto& [stream, queue] : queues_) {
    const int64_t count = Unwatched(stream, queue);
    int64_t untried = 0;
    Time expected = 0;
    for (int64_t index = 0; index < count; ++index) {
      const auto known = lengths_.find(queue.operations[index].kind);
      untried += known == lengths_.end() ? 1 : 0;
      expected += known != lengths_.end() ? std::min(kSlack * known->second, stall_after) : 0;
    }
    // The first operations after a wait have shown no pace yet.
    const int64_t few = may_be_slow ? std::min<int64_t>(count, kOperationsBeforeFirstMarker) : 1;
    const auto allowing = [&](int64_t slow) {
      return std::min(slow * stall_after + expected, count * stall_after);
    };
    silence.likely = std::max(silence.likely, allowing(few));
    silence.longest = std::max(silence.longest, allowing(may_be_slow ? std::max(few, untried) : 1));
  }
  return silence;
}

}  // namespace gpurewind::recorder
