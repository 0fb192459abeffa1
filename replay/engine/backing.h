// Real memory beneath the allocator models of one memory space. The models go on dealing in their
// own addresses, so that they choose as they do in a simulation.
#pragma once

#include "replay/allocators/allocator.h"

namespace gpurewind::replay {

// A `row` is that of a recorded allocation. False means that the real driver had no room.
class Backing {
 public:
  virtual ~Backing() = default;

  // `row` is the request that caused it; kNoIndex for a segment that was held at the start.
  virtual bool Allocate(uint64_t address, int64_t bytes, Index row) = 0;
  virtual void Free(uint64_t address) = 0;
  virtual bool Map(uint64_t address, int64_t bytes, const AddressRange& range) = 0;
  virtual void Unmap(uint64_t address, int64_t bytes, const AddressRange& range) = 0;

  // A block within a segment or a mapped range.
  virtual void Place(Index row, uint64_t address) = 0;
  // A block of a stream-ordered pool, which the driver places. `reuse` holds PoolReuse flags.
  virtual bool PlaceInPool(Index row, uint8_t reuse) = 0;
  virtual void TrimPool(int64_t keep) = 0;
  // The program has freed the block, in the event at `free_row`.
  virtual void Release(Index row, Index free_row) = 0;
};

}  // namespace gpurewind::replay
