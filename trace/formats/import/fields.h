// Numbers from a file, checked against what a Trace can hold. Each is empty if it does not fit.
#pragma once

#include <limits>
#include <optional>

#include "trace/formats/syntax/input_limits.h"
#include "trace/model/trace.h"

namespace gpurewind::inline trace::formats {

// A time, a size or a count.
inline std::optional<int64_t> AsAmount(std::optional<int64_t> number) {
  return number >= 0 && number <= kMaxValue ? number : std::nullopt;
}

// A rank, a process id or a line number.
inline std::optional<int32_t> AsSmallNumber(std::optional<int64_t> number) {
  if (number < 0 || number > std::numeric_limits<int32_t>::max()) return std::nullopt;
  return static_cast<int32_t>(*number);
}

inline std::optional<int16_t> AsDevice(std::optional<int64_t> number) {
  if (number < 0 || number > kMaxDeviceOrdinal) return std::nullopt;
  return static_cast<int16_t>(*number);
}

// CUPTI writes "no stream" as -1, in 32 bits or in 64.
inline std::optional<uint64_t> AsStreamId(std::optional<int64_t> number) {
  if (number < 0 || number == std::numeric_limits<uint32_t>::max()) return std::nullopt;
  return static_cast<uint64_t>(*number);
}

}  // namespace gpurewind::inline trace::formats
