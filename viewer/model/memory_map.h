// Where a device's memory lay at one moment, and who held it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "trace/derived/block_history.h"
#include "trace/model/trace.h"

namespace gpurewind::viewer {

struct MapBlock {
  uint64_t address;
  int64_t bytes;
  Index row;  // of its allocation, among the process's memory events
  bool is_awaiting;
  size_t owner = 0;  // in MemoryMap::owners
};

struct MapSegment {
  uint64_t address;
  int64_t bytes;
  std::vector<MapBlock> blocks;  // by address
  Index stream = kNoIndex;
};

// A line of the program, and what it holds.
struct MapOwner {
  std::string site;
  std::string brief;  // the same without the file's folders
  StackId stack = 0;  // of its largest block
  int64_t live = 0;
  int64_t awaiting = 0;
  int64_t blocks = 0;
  std::optional<size_t> hue;  // only the largest have one
};

struct MemoryMap {
  // By address. Without `has_layout`, each is a run of touching blocks.
  std::vector<MapSegment> segments;
  bool has_layout = false;       // the trace gives the allocator's segments, and so its holes
  std::vector<MapOwner> owners;  // largest first
  int64_t total = 0;             // of the segments
  int64_t free = 0;              // within them, but for those of private pools
  std::optional<Hole> largest_hole;
  const MemoryEvent* failure = nullptr;  // the request that failed at this moment
};

// Gives the largest owners a hue each, out of `hues`: the one from `before`, where they had one.
void AssignHues(MemoryMap& map, const MemoryMap& before, size_t hues);

enum class OwnerOrder { kSite, kLive, kAwaiting, kBlocks, kTotal };

// Places in `map.owners`.
std::vector<size_t> SortOwners(const MemoryMap& map, OwnerOrder order, bool descending);

// Gives a device's map at any time.
class MemoryMaps {
 public:
  MemoryMaps() = default;
  // The process must outlive it.
  MemoryMaps(const Process& process, int16_t device);

  // After the events up to `time`; but if a request failed just then, as it found things.
  MemoryMap At(const Names& names, Time time) const;

  bool empty() const { return history_.blocks().empty() && history_.segments().empty(); }

 private:
  const Process* process_ = nullptr;
  BlockHistory history_;
  std::vector<Index> failures_;
  Index starting_events_ = 0;
};

}  // namespace gpurewind::viewer
