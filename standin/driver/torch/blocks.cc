#include "standin/driver/torch/blocks.h"

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>

#include "standin/driver/engine.h"

// c10::reportMemoryUsageToProfiler, which PyTorch's allocator calls for every block.
#define REPORT_USAGE "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"

namespace gpurewind::standin {
namespace {

struct Blocks : std::map<CUdeviceptr, ContentsPtr> {};

ContentsPtr* FindBlock(CUdeviceptr address) {
  const auto after = The<Blocks>().upper_bound(address);
  if (after == The<Blocks>().begin()) return nullptr;
  ContentsPtr& block = std::prev(after)->second;
  return block->Holds(address, 1) ? &block : nullptr;
}

}  // namespace

void AddBlock(CUdeviceptr address, size_t bytes) {
  RemoveBlocks(address, bytes);
  The<Blocks>()[address] = std::make_shared<Contents>(address, bytes);
}

void RemoveBlocks(CUdeviceptr address, size_t bytes) {
  Blocks& blocks = The<Blocks>();
  const ContentsPtr* first = FindBlock(address);
  blocks.erase(blocks.lower_bound(first != nullptr ? (*first)->start() : address),
               blocks.lower_bound(address + bytes));
}

bool HasBlocks() { return !The<Blocks>().empty(); }

ContentsPtr ContentsAt(CUdeviceptr address) {
  const ContentsPtr* block = FindBlock(address);
  return block != nullptr ? *block : nullptr;
}

// Earlier work may still be queued, and goes on with the contents that it was issued for.
void Overwrite(CUdeviceptr address, Uncomputed by) {
  ContentsPtr* block = FindBlock(address);
  if (block == nullptr) return;
  *block = std::make_shared<Contents>((*block)->start(), (*block)->bytes());
  (*block)->rest = by;
}

bool PyTorchUsesPools() {
  static const bool uses = std::ranges::any_of(
      std::array{"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"}, [](const char* variable) {
        const char* settings = std::getenv(variable);
        return settings != nullptr && std::strstr(settings, "cudaMallocAsync") != nullptr;
      });
  return uses;
}

// The last argument is a c10::Device: its type, then its index.
void ReportUsage(void* address, int64_t bytes, size_t allocated, size_t reserved,
                 uint16_t device) asm(REPORT_USAGE);
void ReportUsage(void* address, int64_t bytes, size_t allocated, size_t reserved, uint16_t device) {
  constexpr uint8_t kCuda = 1;
  if (static_cast<uint8_t>(device) == kCuda) {
    const std::lock_guard lock(The<Engine>().mutex);
    (bytes > 0 ? AddBlock : RemoveBlocks)(reinterpret_cast<CUdeviceptr>(address), std::abs(bytes));
  }
  // Python loads PyTorch where RTLD_NEXT does not look.
  static const auto real = [] {
    void* library = dlopen("libc10.so", RTLD_NOW | RTLD_NOLOAD);
    return reinterpret_cast<decltype(&ReportUsage)>(
        dlsym(library != nullptr ? library : RTLD_NEXT, REPORT_USAGE));
  }();
  if (real != nullptr) real(address, bytes, allocated, reserved, device);
}

}  // namespace gpurewind::standin
