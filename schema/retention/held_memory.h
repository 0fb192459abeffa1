// What a process's allocators hold, and how they are set, after any number of memory changes.
#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "schema/records.h"
#include "schema/retention/trend_keeper.h"

namespace gpurewind::schema {

class HeldMemory {
 public:
  // Changes come in the order of their times. `trends` is told what each does to the levels.
  void Apply(const MemoryChange& change, TrendKeeper& trends);

  // A recording has no record for the completion of a stream-ordered free.
  void CompletePoolFrees();

  // The fewest changes that lead to this state, as HeldAtStart at `time`. A SegmentMap's `block` is
  // its offset in its range.
  std::vector<MemoryChange> Changes(Time time) const;

 private:
  struct Place {
    uint64_t address;
    int16_t device;
    MemoryLayer layer;

    auto operator<=>(const Place&) const = default;
  };
  struct PlaceHash {
    size_t operator()(const Place& place) const noexcept { return place.address; }
  };
  struct Block {
    MemoryChange allocation;
    Time freed_at = kNever;  // if it is awaiting
    uint32_t freed_on = kNoIndex;
    std::vector<uint32_t> other_streams;
  };
  // The addresses of an expandable segment.
  struct Range {
    MemoryChange first_map;
    uint64_t reach;                       // the end of the highest pages that were ever mapped
    std::map<uint64_t, uint64_t> mapped;  // from start to end
  };
  using Setting = std::tuple<MemoryAction, MemoryLayer, int16_t, uint32_t>;

  static Place PlaceOf(const MemoryChange& change) {
    return {change.address(), change.device(), change.layer()};
  }

  void Allocate(const MemoryChange& change, TrendKeeper& trends);
  void Free(const MemoryChange& change, TrendKeeper& trends);
  void Map(const MemoryChange& change);
  void Unmap(const MemoryChange& change);
  void Set(const MemoryChange& change);
  void TakeFromDevice(int16_t device, int64_t bytes);

  std::unordered_map<Place, Block, PlaceHash> blocks_;
  std::map<Place, MemoryChange> segments_;
  std::map<Place, Range> ranges_;
  std::map<Setting, MemoryChange> settings_;
  // The last reading, less what the process has taken since.
  std::map<int16_t, MemoryChange> free_levels_;
};

}  // namespace gpurewind::schema
