#pragma once

#include <deque>
#include <functional>
#include <map>
#include <span>
#include <unordered_map>

#include "trace/derived/stream_order.h"

namespace gpurewind::replay {

// What an allocator may learn from the device, or ask of it, without waiting.
class DeviceProgress {
 public:
  virtual ~DeviceProgress() = default;
  virtual bool HasFinished(Index work) const = 0;
  // The stream's next work starts only after this one.
  virtual void MakeStreamWait(Index stream, Index work) = 0;
};

// Blocks that the program has freed and queued work may still use. Completing one hands it to its
// allocator's Free.
class PendingFrees {
 public:
  using Enough = std::function<bool()>;

  PendingFrees(const StreamOrder& order, DeviceProgress& device,
               std::function<void(Index block)> on_complete)
      : order_(order), device_(device), on_complete_(std::move(on_complete)) {}

  // Pending until `works` have finished; with none, until Complete names it. `stream` may reuse it
  // at once.
  void Add(Index block, Index stream, std::span<const Index> works);

  bool empty() const { return entries_.empty(); }

  void Complete(Index block);
  void CompleteFinished();
  void CompleteAll();

  // These take blocks, oldest first, until there is `enough`: those freed on the stream itself,
  void TakeFreedOn(Index stream, const Enough& enough);
  // those whose work must precede the works in `queued`,
  void TakeOrderedBefore(std::span<const Index> queued, const Enough& enough);
  // and any at all, by making the stream wait for them.
  void TakeByWaiting(Index stream, const Enough& enough);

 private:
  struct Entry {
    Index block;
    Index stream;
    std::vector<Index> works;
    size_t unfinished;
  };
  using Entries = std::map<uint64_t, Entry>;  // by age

  Entries::iterator Finish(Entries::iterator entry);
  template <typename Filter>
  void Take(const Enough& enough, Filter may_take);

  const StreamOrder& order_;
  DeviceProgress& device_;
  std::function<void(Index)> on_complete_;
  Entries entries_;
  uint64_t next_age_ = 0;
  std::unordered_map<Index, uint64_t> age_of_block_;
  // A stream finishes its works in order, so only the front of each queue needs a look.
  std::map<Index, std::deque<std::pair<Index, uint64_t>>> waits_by_stream_;
};

}  // namespace gpurewind::replay
