// PyTorch's own allocator, by its shortest path: no tensor, and no Python. The benchmark compiles
// this against the wheel's headers.
#include <c10/cuda/CUDACachingAllocator.h>

#include "tests/benchmarks/request_loop.h"

extern "C" double TimeAllocator(const SlotRequest* requests, int64_t count, int64_t passes,
                                int64_t* reserved) {
  c10::cuda::CUDACachingAllocator::CUDAAllocator& real = *c10::cuda::CUDACachingAllocator::get();
  const auto allocate = [&](int64_t bytes) { return real.raw_alloc_with_stream(bytes, nullptr); };
  const auto free = [&](void* address) { real.raw_delete(address); };
  real.emptyCache();
  TimeRequests<void*>(requests, count, 1, allocate, free);
  *reserved = real.getDeviceStats(0).reserved_bytes[0].current;
  return TimeRequests<void*>(requests, count, passes, allocate, free);
}
