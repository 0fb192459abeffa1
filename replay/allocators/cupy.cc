// CuPy's memory pool: an arena for each stream, whose segments are as large as their first request.
#include <algorithm>
#include <map>

#include "replay/allocators/block_heap.h"
#include "replay/allocators/options.h"
#include "replay/allocators/registry.h"

namespace gpurewind::replay {
namespace {

constexpr int64_t kUnit = 512;

class Cupy : public Allocator {
 public:
  explicit Cupy(Driver& driver) : driver_(driver) {}

  std::optional<Grant> Allocate(const Request& request) override {
    const int64_t size = RoundUp(std::max<int64_t>(request.bytes, 1), kUnit);
    const Index arena = arenas_.try_emplace(request.stream, arenas_.size()).first->second;
    const Index block = heap_.BestFit(arena, size);
    if (block == kNoIndex) {
      const std::optional<uint64_t> address = driver_.Allocate(size, request);
      if (!address) return std::nullopt;
      return heap_.GrantOf(heap_.AddSegment(*address, size, arena));
    }
    heap_.Take(block);
    if (heap_[block].size > size) heap_.Give(heap_.Split(block, size));
    return heap_.GrantOf(block);
  }

  void Free(const Grant& grant) override { heap_.Give(grant.handle); }

  bool RetriesAfterFlush(const Request&) const override { return true; }

  void Trim(int64_t) override {
    for (Index arena = 0; arena < heap_.arena_count(); ++arena) {
      heap_.ReleaseFreeSegments(arena, driver_);
    }
  }

 private:
  Driver& driver_;
  BlockHeap heap_;
  std::map<Index, Index> arenas_;  // by stream
};

}  // namespace

Result<AllocatorModel> CupyModel(std::string_view options) {
  RETURN_IF_ERROR(ParseOptions(options, {}).status());
  return AllocatorModel{
      .make = [](Driver& driver, PendingFrees&) { return std::make_unique<Cupy>(driver); },
      .identity = "cupy",
      .caveats = {"the cupy model has not been checked against the real allocator"}};
}

}  // namespace gpurewind::replay
