#pragma once

#include <cstdint>
#include <string_view>

#include "base/status.h"
#include "trace/model/trace.h"

namespace gpurewind::test {

inline std::string_view AsText(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// Aborts unless the reader gave a one-line error or a sound trace, which is then exported.
void Exercise(const Result<Trace>& trace);

}  // namespace gpurewind::test
