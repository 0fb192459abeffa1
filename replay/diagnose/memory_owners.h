#pragma once

#include <vector>

#include "replay/trace/trace.h"

namespace gpurewind {

struct MemoryOwner {
  Frame site;  // all zero for allocations with no Python frame
  int64_t bytes = 0;
  int64_t blocks = 0;
};

// The lines that had allocated what was live when the device's requested memory first peaked,
// largest first. Empty if none of it has a call site.
std::vector<MemoryOwner> OwnersAtPeak(const Process& process, const Names& names, int16_t device);

}  // namespace gpurewind
