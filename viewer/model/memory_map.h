// Where a device's memory lay at one moment, and who held it.
#pragma once

#include <optional>
#include <string>
#include <vector>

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

struct Hole {
  size_t segment;
  uint64_t address;
  int64_t bytes;
};

struct MemoryMap {
  // By address. Without `has_layout`, each is a run of touching blocks.
  std::vector<MapSegment> segments;
  bool has_layout = false;       // the trace gives the allocator's segments, and so its holes
  std::vector<MapOwner> owners;  // largest first
  int64_t total = 0;             // of the segments
  int64_t free = 0;              // within them
  std::optional<Hole> largest_hole;
  const MemoryEvent* failure = nullptr;  // the request that failed at this moment
};

// Gives the largest owners a hue each, out of `hues`: the one from `before`, where they had one.
void AssignHues(MemoryMap& map, const MemoryMap& before, size_t hues);

enum class OwnerOrder { kSite, kLive, kAwaiting, kBlocks, kTotal };

// Places in `map.owners`.
std::vector<size_t> SortOwners(const MemoryMap& map, OwnerOrder order, bool descending);

// The life of every block and segment, kept so that any moment's map needs no replay.
class MemoryHistory {
 public:
  MemoryHistory() = default;
  // The process must outlive it.
  MemoryHistory(const Process& process, int16_t device);

  // After the events up to `time`; but if a request failed just then, as it found things.
  MemoryMap At(const Names& names, Time time) const;

  bool empty() const { return blocks_.lives.empty() && segments_.lives.empty(); }

 private:
  // From one memory event to another.
  struct Life {
    uint64_t address;
    int64_t bytes;
    Index born;
    Index freed = kNoIndex;
    Index gone = kNoIndex;
  };

  struct Lives {
    std::vector<Life> lives;       // by birth
    std::vector<Index> last_gone;  // of each page of lives, so that dead pages are skipped

    void IndexPages();
    // After `events` events, by address.
    std::vector<Life> Alive(Index events) const;
  };

  class Builder;

  const Process* process_ = nullptr;
  Lives blocks_;
  Lives segments_;
  std::vector<Index> failures_;
  Index starting_events_ = 0;
};

}  // namespace gpurewind::viewer
