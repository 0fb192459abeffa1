#pragma once

#include <map>
#include <vector>

#include "trace/derived/block_history.h"
#include "trace/model/labels.h"
#include "trace/model/trace.h"

namespace gpurewind::inline trace {

struct MemoryOwner {
  Site site;  // all zero for allocations of which nothing is known
  int64_t bytes = 0;
  int64_t blocks = 0;
};

// Adds up blocks by their Sites.
class OwnerTally {
 public:
  explicit OwnerTally(const Names& names) : names_(names) {}

  void Add(StackId stack, int64_t bytes, int64_t blocks = 1);
  // Empty if nothing has a call site.
  std::vector<MemoryOwner> LargestFirst() const;

 private:
  const Names& names_;
  std::map<StackId, MemoryOwner> by_stack_;
};

// The lines that had allocated what was live when requested memory first peaked, largest first.
// Empty if none of it has a call site.
std::vector<MemoryOwner> OwnersAtPeak(const BlockHistory& history, const Names& names);

}  // namespace gpurewind::inline trace
