// The launches and collectives that a process's streams are not known to have finished.
#pragma once

#include <deque>
#include <map>
#include <tuple>
#include <unordered_map>

#include "schema/chunks/chunk.h"

namespace gpurewind::schema {

struct ReturnedCall {
  CallEntry entry;
  CallResult result;
  uint32_t ring;
};

class QueuedWork {
 public:
  void Add(const ReturnedCall& call);
  void Add(const CollectiveCall& collective);
  void Add(const Activity& activity);
  void Add(const StreamProgress& progress);
  void Add(const StreamInfo& stream);

  // Call now and then, and before the two below.
  void ForgetFinished();

  std::vector<ReturnedCall> Launches() const;
  // Also the last finished one of each kind on each communicator, which then names no stream.
  std::vector<CollectiveCall> Collectives() const;

 private:
  struct Queue {
    std::deque<ReturnedCall> launches;
    std::deque<CollectiveCall> collectives;
    // Launches that had returned by this time, or that have no later correlation, have finished.
    Time finished_until = 0;
    uint32_t finished_correlation = 0;
  };

  void Finish(uint32_t stream, Time until);

  std::unordered_map<uint32_t, Queue> queues_;                // by stream
  std::map<std::pair<int16_t, uint64_t>, uint32_t> streams_;  // by device and id
  std::map<std::tuple<uint64_t, uint32_t, int32_t>, CollectiveCall> last_finished_;
};

}  // namespace gpurewind::schema
