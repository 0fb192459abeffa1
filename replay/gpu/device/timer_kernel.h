// The kernel that stands in for recorded ones. It times itself, because events around each launch
// would lengthen short kernels, and may take places in the driver's queue.
#pragma once

#include <span>

#include "replay/gpu/device/gpus.h"

namespace gpurewind::replay::gpu {

// On the device's clock, in pinned host memory. Both are 0 until the kernel ends.
struct alignas(16) Stamps {
  uint64_t start;
  uint64_t end;

  bool AreWritten();
};

// They last as long as the process, and every device can write them.
std::span<Stamps> AllocateStamps(size_t count);
CUdeviceptr DeviceAddress(void* pinned);

class TimerKernel {
 public:
  // Loads and measures it on the idle device, whose context must be current. Loading it later could
  // wait for kernels that are running.
  explicit TimerKernel(const Gpu& gpu, std::span<Stamps> scratch);

  static constexpr size_t kScratchStamps = 16;

  void Launch(CUstream stream, Time length, Stamps& stamps) const;

  // Added to a stamp, gives the host's clock.
  Time clock_offset() const { return clock_offset_; }
  // From a launch call's start to the kernel's, on an idle stream.
  Time latency() const { return latency_; }
  // From one kernel's end to the start of the one queued behind it.
  Time gap() const { return gap_; }

 private:
  void MeasureLatency(CUstream stream, std::span<Stamps> scratch);
  void MeasureGap(CUstream stream, std::span<Stamps> scratch);

  CUfunction function_ = nullptr;
  Time clock_offset_ = 0;
  Time latency_ = 0;
  Time gap_ = 0;
};

}  // namespace gpurewind::replay::gpu
