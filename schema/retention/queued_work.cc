#include "schema/retention/queued_work.h"

#include <algorithm>

namespace gpurewind::schema {
namespace {

// The driver blocks a launch long before this, so any more have finished unseen.
constexpr size_t kMaxQueue = 4096;

}  // namespace

void QueuedWork::Add(const ReturnedCall& call) {
  const CallEntry& entry = call.entry;
  const CallKind kind = entry.kind();
  if (call.result.status() != 0 || Has(entry.flags(), CallFlag::Captured)) return;
  if (kind == CallKind::DeviceSynchronize || Has(entry.flags(), CallFlag::DrainsDevice)) {
    for (const auto& [stream, queue] : queues_) {
      if (!queue.launches.empty() && queue.launches.back().entry.device() == entry.device()) {
        Finish(stream, entry.time());
      }
    }
  }
  if (kind == CallKind::StreamSynchronize || kind == CallKind::StreamQuery ||
      Has(entry.flags(), CallFlag::DrainsStream) || Has(entry.flags(), CallFlag::WaitsForItself)) {
    Finish(entry.stream(), entry.time());
  }
  if (kind >= CallKind::Kernel && kind <= CallKind::HostFunction && entry.stream() != kNoIndex &&
      !Has(entry.flags(), CallFlag::WaitsForItself)) {
    std::deque<ReturnedCall>& launches = queues_[entry.stream()].launches;
    launches.push_back(call);
    if (launches.size() <= kMaxQueue) return;
    Finish(entry.stream(), launches.front().result.time());
    launches.pop_front();
  }
}

void QueuedWork::Add(const CollectiveCall& collective) {
  queues_[collective.stream()].collectives.push_back(collective);
}

void QueuedWork::Add(const Activity& activity) {
  const auto stream = streams_.find({activity.device(), activity.stream_id()});
  if (activity.end() == 0 || stream == streams_.end()) return;
  queues_[stream->second].finished_correlation = activity.correlation();
}

void QueuedWork::Add(const StreamProgress& progress) {
  Finish(progress.stream(), progress.issued_by());
}

void QueuedWork::Add(const StreamInfo& stream) {
  streams_[{stream.device(), stream.id()}] = stream.index();
}

void QueuedWork::Finish(uint32_t stream, Time until) {
  const auto queue = queues_.find(stream);
  if (queue == queues_.end()) return;
  queue->second.finished_until = std::max(queue->second.finished_until, until);
}

void QueuedWork::ForgetFinished() {
  for (auto& [stream, queue] : queues_) {
    // Correlations count up, and wrap around.
    const auto was_timed = [&, last = queue.finished_correlation](const ReturnedCall& call) {
      const uint32_t own = call.result.correlation();
      return own != 0 && last != 0 && static_cast<int32_t>(own - last) <= 0;
    };
    for (const ReturnedCall& call : queue.launches) {
      if (was_timed(call)) Finish(stream, call.result.time());
    }
    std::erase_if(queue.launches, [until = queue.finished_until](const ReturnedCall& call) {
      return call.result.time() <= until;
    });
    for (auto& waiting = queue.collectives;
         !waiting.empty() &&
         (waiting.front().time() < queue.finished_until || waiting.size() > kMaxQueue);
         waiting.pop_front()) {
      CollectiveCall& done = waiting.front();
      done.mutate_stream(kNoIndex);
      last_finished_[{done.communicator(), done.name(), done.peer()}] = done;
    }
  }
  std::erase_if(queues_, [](const auto& entry) {
    return entry.second.launches.empty() && entry.second.collectives.empty();
  });
}

std::vector<ReturnedCall> QueuedWork::Launches() const {
  std::vector<ReturnedCall> all;
  for (const auto& [stream, queue] : queues_) {
    all.insert(all.end(), queue.launches.begin(), queue.launches.end());
  }
  return all;
}

std::vector<CollectiveCall> QueuedWork::Collectives() const {
  std::vector<CollectiveCall> all;
  all.reserve(last_finished_.size());
  for (const auto& [kind, collective] : last_finished_) all.push_back(collective);
  for (const auto& [stream, queue] : queues_) {
    all.insert(all.end(), queue.collectives.begin(), queue.collectives.end());
  }
  std::ranges::stable_sort(all, {}, &CollectiveCall::time);
  return all;
}

}  // namespace gpurewind::schema
