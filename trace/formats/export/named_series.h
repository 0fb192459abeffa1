#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "trace/derived/series.h"

namespace gpurewind::inline trace::formats {

struct NamedSeries {
  std::string_view name;  // in_flight, queued, requested, allocated, awaiting or reserved
  std::optional<uint64_t> stream;
  bool is_bytes = false;
  Series series;
};

// Every series that the trace can tell for the device, which is what an export holds.
std::vector<NamedSeries> AllSeries(const Process& process, int16_t device);

}  // namespace gpurewind::inline trace::formats
