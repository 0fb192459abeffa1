#pragma once

#include <optional>
#include <vector>

#include "trace/model/trace.h"

namespace gpurewind::inline trace::formats {

// A "[memory]" or "[OutOfMemory]" event on a GPU.
struct KinetoMemoryEvent {
  Time time = 0;
  int64_t order = 0;  // among events with the same time
  int64_t bytes = 0;  // the block's size; negative for a free
  std::optional<uint64_t> address;
  std::optional<int64_t> total_allocated;  // after the event
  std::optional<int64_t> total_reserved;
  Index thread = kNoIndex;
  int16_t device = 0;
  bool failed = false;
};

// Adds the events to the process, with what was held before them. Returns false if they do not add
// up to the totals that they state, which means that some are missing.
bool AddKinetoMemory(std::vector<KinetoMemoryEvent> events, Process& process);

}  // namespace gpurewind::inline trace::formats
