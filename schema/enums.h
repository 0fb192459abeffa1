// The values that records and a Trace have in common.
#pragma once

#include <cstdint>
#include <limits>

#include "base/units.h"
#include "schema/enums_generated.h"

namespace gpurewind {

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
