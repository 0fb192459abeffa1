// Device memory at addresses of the replay's choosing, through the virtual-memory calls.
#pragma once

#include <map>
#include <optional>

#include "replay/gpu/device/gpus.h"

namespace gpurewind::replay::gpu {

// Addresses belong to the whole process, so one of these serves all its devices.
class Pages {
 public:
  explicit Pages(const Gpus& gpus);

  int64_t granularity() const { return granularity_; }

  // Empty if the driver has no such addresses to give.
  std::optional<uint64_t> Reserve(int64_t bytes);
  void Unreserve(uint64_t address, int64_t bytes);

  // Reserves exactly these addresses where the driver allows, for as long as the process lasts.
  void Claim(const std::map<uint64_t, uint64_t>& ends_by_start);
  bool IsClaimed(uint64_t address, int64_t bytes) const;

  // Puts memory behind reserved addresses. Ranges may share pages. False if the device is full.
  bool Acquire(const Gpu& gpu, uint64_t address, int64_t bytes);
  // Undoes one Acquire. No queued work may still use the range.
  void Release(uint64_t address, int64_t bytes);

 private:
  // The driver unmaps only whole mappings.
  struct Mapping {
    uint64_t end;
    int64_t users = 0;
  };
  using Mappings = std::map<uint64_t, Mapping>;

  bool ClaimExactly(uint64_t start, uint64_t end);
  Mappings::iterator FirstEndingAfter(uint64_t address);
  bool Map(const Gpu& gpu, uint64_t start, uint64_t end);

  int64_t granularity_ = 1;
  std::map<uint64_t, uint64_t> claimed_;  // ends by start
  Mappings mappings_;
};

}  // namespace gpurewind::replay::gpu
