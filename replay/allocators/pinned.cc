// PyTorch's pinned host memory: blocks are powers of two, never split, and kept for reuse.
#include <algorithm>
#include <bit>
#include <map>

#include "replay/allocators/registry.h"

namespace gpurewind::replay {
namespace {

class Pinned : public Allocator {
 public:
  explicit Pinned(Driver& driver) : driver_(driver) {}

  std::optional<Grant> Allocate(const Request& request) override {
    const auto size = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(request.bytes)));
    if (const auto cached = free_.extract(size)) return Grant{cached.mapped(), size};
    const std::optional<uint64_t> address = driver_.Allocate(size, request);
    if (!address) return std::nullopt;
    return Grant{*address, size};
  }

  void Free(const Grant& grant) override { free_.emplace(grant.block, grant.address); }

  void Trim(int64_t) override {
    for (const auto& [size, address] : std::exchange(free_, {})) driver_.Free(address, size);
  }

  // Each block is a whole segment.
  std::optional<std::vector<Grant>> Adopt(std::span<const StartingSegment> segments,
                                          std::span<const StartingBlock> blocks) override {
    std::vector<Grant> grants;
    std::multimap<int64_t, uint64_t> unused;
    for (const StartingSegment& segment : segments) {
      if (segment.is_mapped || segment.bytes <= 0) return std::nullopt;
      if (grants.size() < blocks.size() && blocks[grants.size()].address == segment.address) {
        grants.push_back({segment.address, segment.bytes});
      } else {
        unused.emplace(segment.bytes, segment.address);
      }
    }
    if (grants.size() < blocks.size()) return std::nullopt;
    free_ = std::move(unused);
    return grants;
  }

 private:
  Driver& driver_;
  std::multimap<int64_t, uint64_t> free_;
};

}  // namespace

AllocatorFactory PinnedModel() {
  return [](Driver& driver, PendingFrees&) { return std::make_unique<Pinned>(driver); };
}

}  // namespace gpurewind::replay
