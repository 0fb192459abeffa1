#pragma once

#include <map>
#include <string>

#include "replay/gpu/device/cuda_driver.h"
#include "trace/model/trace.h"

namespace gpurewind::replay::gpu {

// This machine's ordinal for each device that a process recorded.
using DeviceMap = std::map<int16_t, int>;

struct Gpu {
  CUdevice device = 0;
  CUcontext context = nullptr;        // the primary one
  CUstream utility_stream = nullptr;  // for what belongs to no recorded stream
  std::string name;
  int64_t total_memory = 0;
};

// The real devices of one replayed process, by their recorded ordinals.
class Gpus {
 public:
  explicit Gpus(const DeviceMap& devices);

  // `otherwise` stands for a device that the process did not use, and the first for kNoDevice.
  const Gpu& Of(int16_t device, int16_t otherwise = kNoDevice) const;
  // The same, and makes its context the calling thread's.
  const Gpu& Use(int16_t device, int16_t otherwise = kNoDevice) const;
  // Waits for all work on the device, or for kNoDevice, on every one.
  void Synchronize(int16_t device = kNoDevice) const;
  // Of the current context's device.
  static int64_t FreeMemory();

  const std::map<int16_t, Gpu>& all() const { return gpus_; }

 private:
  std::map<int16_t, Gpu> gpus_;
};

// On the current context's device, or for kNoDevice, in pinned host memory. 0 if there is no room.
uint64_t AllocateIn(int16_t place, int64_t bytes);

// Zeroed, and open to every device at the same address. Throws if there is no room.
char* AllocatePinned(size_t bytes);

}  // namespace gpurewind::replay::gpu
