#pragma once

#include <time.h>

#include <cstdint>

#include "base/units.h"
#include "schema/records_generated.h"

namespace gpurewind::schema {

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

}  // namespace gpurewind::schema
