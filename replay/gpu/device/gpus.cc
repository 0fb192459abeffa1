#include "replay/gpu/device/gpus.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace gpurewind::replay::gpu {

Gpus::Gpus(const DeviceMap& devices) {
  for (const auto& [recorded, ordinal] : devices) {
    Gpu& gpu = gpus_[recorded];
    Cuda().DeviceGet(&gpu.device, ordinal);
    std::array<char, 256> name{};
    Cuda().DeviceGetName(name.data(), static_cast<int>(name.size() - 1), gpu.device);
    gpu.name = name.data();
    size_t total = 0;
    Cuda().DeviceTotalMem(&total, gpu.device);
    gpu.total_memory = static_cast<int64_t>(total);
    Cuda().DevicePrimaryCtxRetain(&gpu.context, gpu.device);
    Use(recorded);
    Cuda().StreamCreateWithPriority(&gpu.utility_stream, CU_STREAM_NON_BLOCKING, 0);
  }
}

const Gpu& Gpus::Of(int16_t device, int16_t otherwise) const {
  const auto found = gpus_.find(gpus_.contains(device) ? device : otherwise);
  return (found != gpus_.end() ? found : gpus_.begin())->second;
}

const Gpu& Gpus::Use(int16_t device, int16_t otherwise) const {
  const Gpu& gpu = Of(device, otherwise);
  thread_local CUcontext current = nullptr;
  if (current != gpu.context) Cuda().CtxSetCurrent(gpu.context);
  current = gpu.context;
  return gpu;
}

void Gpus::Synchronize(int16_t device) const {
  for (const auto& [recorded, gpu] : gpus_) {
    if (recorded != device && gpus_.contains(device)) continue;
    Use(recorded);
    Cuda().CtxSynchronize();
  }
}

int64_t Gpus::FreeMemory() {
  size_t free = 0;
  size_t total = 0;
  Cuda().MemGetInfo(&free, &total);
  return static_cast<int64_t>(free);
}

uint64_t AllocateIn(int16_t place, int64_t bytes) {
  if (place == kNoDevice) {
    void* pinned = nullptr;
    const bool fits = Cuda().MemHostAlloc.Unless(CUDA_ERROR_OUT_OF_MEMORY, &pinned, bytes,
                                                 CU_MEMHOSTALLOC_PORTABLE);
    return fits ? reinterpret_cast<uint64_t>(pinned) : 0;
  }
  CUdeviceptr address = 0;
  return Cuda().MemAlloc.Unless(CUDA_ERROR_OUT_OF_MEMORY, &address, bytes) ? address : 0;
}

char* AllocatePinned(size_t bytes) {
  void* memory = nullptr;
  Cuda().MemHostAlloc(&memory, std::max<size_t>(bytes, 1),
                      CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
  return static_cast<char*>(std::memset(memory, 0, bytes));
}

}  // namespace gpurewind::replay::gpu
