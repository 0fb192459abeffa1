// Times, sizes, flags, and the values that stand for none.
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

// Readers keep every time and size within [0, kMaxValue], so that differences cannot overflow.
inline constexpr int64_t kMaxValue = int64_t{1} << 62;

// For sums of what a file gave, which must not overflow.
constexpr int64_t CappedSum(int64_t sum, int64_t term) {
  return term < kMaxValue - sum ? sum + term : kMaxValue;
}

inline constexpr int64_t kUnknownSize = -1;
inline constexpr uint32_t kNoIndex = std::numeric_limits<uint32_t>::max();
inline constexpr int16_t kNoDevice = -1;

template <typename Flag>
constexpr uint8_t Bit(Flag flag) {
  return static_cast<uint8_t>(flag);
}

template <typename Flag>
constexpr bool Has(uint8_t flags, Flag flag) {
  return (flags & Bit(flag)) != 0;
}

}  // namespace gpurewind
