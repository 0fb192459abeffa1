// Where a stream's progress markers stand, for the preload library that places them and for the
// supervisor that reads their silence.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace gpurewind::recorder {

// Each marker takes a place in the launch queue.
inline constexpr uint32_t kOperationsPerMarker = 64;
inline constexpr uint32_t kOperationsBeforeFirstMarker = 2;

// After a synchronisation, markers start close together: after 2, 4, 8 and up to 64 operations. A
// queue of long kernels then shows its pace before the silence between two markers grows long.
constexpr bool GetsEarlyMarker(uint32_t launched_since_wait) {
  return launched_since_wait <= kOperationsPerMarker &&
         launched_since_wait >= kOperationsBeforeFirstMarker &&
         std::has_single_bit(launched_since_wait);
}

// How many more operations can finish before the next marker is reached.
constexpr int64_t MostOperationsToNextMarker(int64_t finished_since_wait) {
  return std::clamp<int64_t>(finished_since_wait, kOperationsBeforeFirstMarker,
                             kOperationsPerMarker + 1);
}

}  // namespace gpurewind::recorder
