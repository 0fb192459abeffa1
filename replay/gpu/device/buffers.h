// What timed copies and collectives read and write. A trace does not say which blocks they used,
// and no data matters, so they borrow the largest blocks that the replay holds. Buffers of their
// own would make a job that filled the card fail sooner.
#pragma once

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <shared_mutex>

#include "replay/gpu/device/gpus.h"

namespace gpurewind::replay::gpu {

// The largest buffer that a place must lend, and the largest second one at the same time.
struct BufferSizes {
  int64_t first = 0;
  int64_t second = 0;

  void Include(int64_t bytes, bool needs_two) {
    first = std::max(first, bytes);
    if (needs_two) second = std::max(second, bytes);
  }
};
using BufferNeeds = std::map<int16_t, BufferSizes>;  // by place

// A `place` is a recorded device, or kNoDevice for pinned host memory. For any thread.
class Buffers {
 public:
  explicit Buffers(const Gpus& gpus) : gpus_(gpus) {}

  // The block may be lent until it is withdrawn.
  void Offer(int16_t place, uint64_t address, int64_t bytes);
  void Withdraw(int16_t place, uint64_t address, int64_t bytes);
  // For traces whose own blocks will not do. Does nothing if the driver has no room.
  void AddSpare(int16_t place, int64_t bytes);

  // Hold this from Borrow until the work is on its stream.
  std::shared_lock<std::shared_mutex> Lend() { return std::shared_lock(lending_); }
  // Hold this from waiting for the device until the memory has gone back to the driver.
  std::unique_lock<std::shared_mutex> StopLending() { return std::unique_lock(lending_); }

  // 0 if nothing is large enough. The result does not overlap `other`, an earlier result.
  uint64_t Borrow(int16_t place, int64_t bytes, uint64_t other = 0);

 private:
  const Gpus& gpus_;
  std::shared_mutex lending_;
  std::mutex mutex_;
  std::map<int16_t, std::set<std::pair<int64_t, uint64_t>, std::greater<>>> blocks_;  // by size
};

}  // namespace gpurewind::replay::gpu
