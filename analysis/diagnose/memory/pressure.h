// What may yet fill a device, in a process that has not run out of memory.
#pragma once

#include "analysis/diagnose/memory/memory_growth.h"

namespace gpurewind::analysis {

struct Pressure {
  int16_t device = 0;
  int64_t total = 0;
  int64_t peak_live = 0;
  int64_t peak_awaiting = 0;
  Growth growth;
};

// For each device of known size that has either.
std::vector<Pressure> PressureOf(const Process& process, const Names& names);

}  // namespace gpurewind::analysis
