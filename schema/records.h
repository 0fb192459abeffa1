#pragma once

#include <time.h>

#include <cstdint>
#include <limits>

#include "schema/records_generated.h"

namespace gpurewind {

// Nanoseconds.
using Time = int64_t;

inline constexpr Time kNever = std::numeric_limits<Time>::max();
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

namespace schema {

template <typename T>
inline constexpr uint16_t kKindOf = static_cast<uint16_t>(RecordTraits<T>::enum_value);

// Stands before each record, in a definition log and in a chunk. The payload is padded to 8 bytes.
struct RecordFrame {
  uint16_t kind;
  uint16_t reserved;
  uint32_t length;
};
static_assert(sizeof(RecordFrame) == 8);

constexpr uint64_t FramedSize(uint64_t length) {
  return sizeof(RecordFrame) + ((length + 7) & ~uint64_t{7});
}

inline Time ReadClock(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

// The clock of every recorded time.
inline Time Now() { return ReadClock(CLOCK_MONOTONIC); }

}  // namespace schema
}  // namespace gpurewind
