#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "replay/gpu/device/cuda_driver.h"

namespace gpurewind::replay::gpu {

// Goes back to its pool with its last owner, so nobody records over one that is being waited for.
using Event = std::shared_ptr<CUevent_st>;

// The events of one context. It must outlive them.
class EventPool {
 public:
  // `flags` are cuEventCreate's.
  explicit EventPool(unsigned flags) : flags_(flags) {}

  // The stream's context must be current.
  Event Record(CUstream stream);

 private:
  CUevent Take();

  unsigned flags_;
  std::mutex mutex_;
  std::vector<CUevent> idle_;
};

// Both must have been reached, and have timing.
int64_t NanosecondsBetween(const Event& first, const Event& second);

}  // namespace gpurewind::replay::gpu
