#pragma once

#include <map>
#include <string>

#include "replay/gpu/cuda_driver.h"
#include "replay/trace/trace.h"

namespace gpurewind::gpu {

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

  // Makes the device's context the calling thread's. kNoDevice stands for the first.
  const Gpu& Use(int16_t device) const;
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

}  // namespace gpurewind::gpu
