// Turns a process's older memory changes into the state that they leave, and their trends.
#pragma once

#include <span>
#include <vector>

#include "schema/retention/held_memory.h"

namespace gpurewind::schema {

class MemoryHistory {
 public:
  // In any order.
  void Add(const MemoryChange& change) { recent_.push_back(change); }
  void EndStep(Time time) { step_ends_.push_back(time); }

  // Stops short of a request that the allocator was still serving, as no model can begin there.
  void FoldBefore(Time time);

  // Those that are not folded, in order as of the last FoldBefore.
  std::span<const MemoryChange> recent() const { return recent_; }
  HeldMemory& held() { return held_; }
  TrendKeeper& trends() { return trends_; }

 private:
  std::vector<MemoryChange> recent_;
  std::vector<Time> step_ends_;
  HeldMemory held_;
  TrendKeeper trends_;
};

}  // namespace gpurewind::schema
