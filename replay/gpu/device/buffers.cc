#include "replay/gpu/device/buffers.h"

namespace gpurewind::replay::gpu {

void Buffers::Offer(int16_t place, uint64_t address, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  blocks_[place].emplace(bytes, address);
}

void Buffers::Withdraw(int16_t place, uint64_t address, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  blocks_[place].erase({bytes, address});
}

void Buffers::AddSpare(int16_t place, int64_t bytes) {
  gpus_.Use(place);
  const uint64_t address = AllocateIn(place, bytes);
  if (address != 0) Offer(place, address, bytes);
}

uint64_t Buffers::Borrow(int16_t place, int64_t bytes, uint64_t other) {
  const std::lock_guard lock(mutex_);
  for (const auto& [size, address] : blocks_[place]) {
    if (size < bytes) break;
    if (address != other) return address;
  }
  return 0;
}

}  // namespace gpurewind::replay::gpu
