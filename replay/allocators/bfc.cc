// Best fit with coalescing, as in XLA and TensorFlow: one arena for all streams, in one region
// taken at the start or in regions that double.
#include <fmt/format.h>

#include <algorithm>

#include "replay/allocators/block_heap.h"
#include "replay/allocators/options.h"
#include "replay/allocators/registry.h"

namespace gpurewind::replay {
namespace {

constexpr int64_t kMinChunk = 256;
constexpr int64_t kFirstRegion = 2 * kMiB;
constexpr int64_t kMaxWaste = 128 * kMiB;

struct BfcOptions {
  bool preallocate = true;
  double fraction = 0.75;  // XLA's default
};

class Bfc : public Allocator {
 public:
  Bfc(Driver& driver, const BfcOptions& options)
      : driver_(driver),
        limit_(
            static_cast<int64_t>(options.fraction * static_cast<double>(driver.device_memory()))),
        region_size_(
            RoundUp(options.preallocate ? limit_ : std::min(limit_, kFirstRegion), kMinChunk)) {}

  std::optional<Grant> Allocate(const Request& request) override {
    const int64_t size = RoundUp(std::max<int64_t>(request.bytes, 1), kMinChunk);
    if (heap_.BestFit(0, size) == kNoIndex && !AddRegion(size, request)) return std::nullopt;
    const Index block = heap_.BestFit(0, size);
    heap_.Take(block);
    const int64_t waste = heap_[block].size - size;
    if (waste >= size || waste >= kMaxWaste) heap_.Give(heap_.Split(block, size));
    return heap_.GrantOf(block);
  }

  void Free(const Grant& grant) override { heap_.Give(grant.handle); }

 private:
  bool AddRegion(int64_t size, const Request& request) {
    const int64_t available = (limit_ - reserved_) / kMinChunk * kMinChunk;
    if (size > available) return false;
    const bool was_large_enough = size <= region_size_;
    while (region_size_ < size) region_size_ *= 2;

    int64_t bytes = std::min(region_size_, available);
    std::optional<uint64_t> address = driver_.Allocate(bytes, request);
    while (!address) {
      // The real one backs off by a tenth at a time, in single precision.
      const auto smaller = static_cast<int64_t>(static_cast<float>(bytes) * 0.9F);
      bytes = std::min(RoundUp(smaller, kMinChunk), bytes - kMinChunk);
      if (bytes < size) return false;
      address = driver_.Allocate(bytes, request);
    }
    if (was_large_enough) region_size_ = std::min(region_size_, kMaxValue / 4) * 2;
    reserved_ += bytes;
    heap_.Give(heap_.AddSegment(*address, bytes, 0));
    return true;
  }

  Driver& driver_;
  int64_t limit_;
  int64_t region_size_;
  int64_t reserved_ = 0;
  BlockHeap heap_;
};

}  // namespace

Result<AllocatorModel> BfcModel(std::string_view text) {
  constexpr std::string_view kKeys[] = {"preallocate", "fraction"};
  ASSIGN_OR_RETURN(const std::vector<Option> given, ParseOptions(text, kKeys));
  BfcOptions options;
  for (const Option& option : given) {
    if (option.key == "preallocate") {
      ASSIGN_OR_RETURN(options.preallocate, option.AsBool());
    } else {
      ASSIGN_OR_RETURN(options.fraction, option.AsFraction());
    }
  }
  return AllocatorModel{
      .make = [=](Driver& driver, PendingFrees&) { return std::make_unique<Bfc>(driver, options); },
      .identity = fmt::format("bfc {} {}", options.preallocate, options.fraction),
      .needs_capacity = options.preallocate};
}

}  // namespace gpurewind::replay
