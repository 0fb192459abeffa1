// What the allocator model and PyTorch's allocator are both timed on.
#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

// Allocates into a slot, or with 0 bytes, frees it. A list of these leaves nothing allocated.
struct SlotRequest {
  int64_t slot;
  int64_t bytes;
};

// Nanoseconds for an allocation and its free.
template <typename Handle>
double TimeRequests(const SlotRequest* requests, int64_t count, int64_t passes, auto allocate,
                    auto free) {
  std::vector<Handle> slots(count);
  const auto start = std::chrono::steady_clock::now();
  for (int64_t pass = 0; pass < passes; ++pass) {
    for (const SlotRequest* request = requests; request != requests + count; ++request) {
      if (request->bytes > 0) {
        slots[request->slot] = allocate(request->bytes);
      } else {
        free(slots[request->slot]);
      }
    }
  }
  const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
  return 2 * time.count() / static_cast<double>(count * passes);
}
