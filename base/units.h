#pragma once

#include <cstdint>
#include <limits>

namespace gpurewind {

// Nanoseconds.
using Time = int64_t;

inline constexpr Time kMillisecond = 1'000'000;
inline constexpr Time kSecond = 1000 * kMillisecond;
inline constexpr Time kNever = std::numeric_limits<Time>::max();

inline constexpr int64_t kMiB = int64_t{1} << 20;
inline constexpr int64_t kGiB = int64_t{1} << 30;

// Readers keep every time and size within [0, kLargestValue], so that differences cannot overflow.
inline constexpr int64_t kLargestValue = int64_t{1} << 62;

}  // namespace gpurewind
