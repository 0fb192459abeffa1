#pragma once

#include <map>
#include <vector>

#include "trace/derived/block_history.h"
#include "trace/model/trace.h"

namespace gpurewind::inline trace {

struct MemoryOwner {
  Frame site;  // all zero for allocations with no Python frame
  int64_t bytes = 0;
  int64_t blocks = 0;
};

// Adds up blocks by the innermost line of their stacks.
class OwnerTally {
 public:
  explicit OwnerTally(const Names& names) : names_(names) {}

  void Add(StackId stack, int64_t bytes, int64_t blocks = 1);
  // Empty if nothing has a call site.
  std::vector<MemoryOwner> LargestFirst() const;

 private:
  const Names& names_;
  std::map<Frame, MemoryOwner> by_site_;
};

// The lines that had allocated what was live when the device's requested memory first peaked,
// largest first. Empty if none of it has a call site.
std::vector<MemoryOwner> OwnersAtPeak(const Process& process, const Names& names, int16_t device);

}  // namespace gpurewind::inline trace
