#pragma once

#include <map>
#include <unordered_map>

#include "analysis/diagnose/memory/oom_state.h"

namespace gpurewind {

// Follows the blocks and segments of one memory, event by event.
class MemoryLedger {
 public:
  void Apply(const MemoryEvent& event);
  // Fills in all that follows from the blocks and segments.
  void Describe(const Names& names, MemoryAutopsy& autopsy) const;

  std::span<const Lifetime> lifetimes() const { return lifetimes_; }

 private:
  struct Block {
    const MemoryEvent* allocation;
    Index lifetime;
    bool is_awaiting = false;
  };
  struct Segment {
    uint64_t end;
    Index stream;
    uint32_t pool;
  };
  // Handles of virtual memory may equal the addresses of another layer.
  static uint64_t KeyOf(const MemoryEvent& event) {
    return event.layer == MemoryLayer::Virtual ? ~event.address : event.address;
  }

  void Allocate(const MemoryEvent& event);
  void Free(const MemoryEvent& event);
  void AddSegment(const MemoryEvent& event);
  void RemoveRange(uint64_t start, uint64_t end);
  void FindHoles(const Names& names, MemoryAutopsy& autopsy) const;

  std::unordered_map<uint64_t, Block> blocks_;
  std::map<uint64_t, Segment> segments_;
  std::map<uint32_t, int64_t> pool_levels_;
  std::map<uint32_t, int64_t> limits_;
  std::vector<Lifetime> lifetimes_;
  int64_t level_ = 0;
  int64_t peak_ = 0;
  int64_t just_completed_ = 0;
  const MemoryEvent* previous_ = nullptr;
  bool has_segments_ = false;
  bool maps_pages_ = false;
};

}  // namespace gpurewind
