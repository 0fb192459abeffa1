// Says which block of memory a recorded address meant, as the recording goes on.
#pragma once

#include <functional>

#include "replay/engine/plan.h"
#include "replay/gpu/exact/capture.h"

namespace gpurewind::replay::gpu {

struct Block {
  enum class Kind : uint8_t {
    kModelled,  // the replay's allocator places it
    // No allocator serves these, so the replay makes a twin of each one that is used.
    kDevice,
    kManaged,
    kPinned,
    kGlobal,  // a module's variable
  };

  Kind kind = Kind::kModelled;
  int16_t device = kNoDevice;
  uint64_t address = 0;
  uint64_t bytes = 0;
  // Memory events, where the trace has them.
  Index allocation = kNoIndex;
  Index free = kNoIndex;
  const Record<stored::Global>* global = nullptr;
};

class AddressHistory {
 public:
  struct Listener {
    std::function<void(Index block)> freed;
    std::function<void(Index old_block, Index new_block)> reused;
  };

  AddressHistory(const ProcessPlan& plan, const Capture& capture, Listener listener);

  // Takes in what happened up to and at `time`, which may only rise.
  void AdvanceTo(Time time);

  // The block that holds the address, or that held it last; else the live one that ends at it; else
  // kNoIndex. The end of `neighbour`, to which the pointer before led, beats a freed block's start.
  Index Find(uint64_t address, Index neighbour = kNoIndex) const;
  // So far: a block that will be freed later has no `free` yet.
  const std::vector<Block>& blocks() const { return blocks_; }

 private:
  struct Change {
    Time time;
    Index block;
    uint64_t from = 0;  // the addresses that it takes
    uint64_t to = 0;
    Index free = kNoIndex;
  };
  struct Owned {
    uint64_t end;
    Index block;
  };

  void AddAllocations(const ProcessPlan& plan);
  void AddMappings(const Process& process, const Capture& capture);
  Index Add(Time time, const Block& block, uint64_t extent);
  void Take(const Change& change);
  Index OwnerOf(uint64_t address) const;

  Listener listener_;
  std::vector<Block> blocks_;
  std::vector<Change> changes_;
  size_t next_change_ = 0;
  std::map<uint64_t, Owned> owners_;  // by first address; the ranges never overlap
};

}  // namespace gpurewind::replay::gpu
