// The `torch` model as a library, which is loaded beside peers/torch_allocator.cpp.
#include "replay/allocators/pending_frees.h"
#include "replay/allocators/registry.h"
#include "tests/benchmarks/request_loop.h"

namespace gpurewind {
namespace {

class EndlessDevice : public replay::Driver, public replay::DeviceProgress {
 public:
  std::optional<uint64_t> Allocate(int64_t bytes, const replay::Request&) override {
    reserved += bytes;
    return ReserveAddresses(bytes);
  }
  void Free(uint64_t, int64_t bytes) override { reserved -= bytes; }
  uint64_t ReserveAddresses(int64_t bytes) override { return (next_ += bytes) - bytes; }
  bool Map(uint64_t, int64_t, const replay::Request&) override { return false; }
  void Unmap(uint64_t, int64_t) override {}
  int64_t device_memory() const override { return kMaxValue; }
  bool HasFinished(Index) const override { return true; }
  void MakeStreamWait(Index, Index) override {}

  int64_t reserved = 0;

 private:
  uint64_t next_ = 0;
};

}  // namespace

// Starts from an empty cache, which a first pass fills.
extern "C" double TimeAllocator(const SlotRequest* requests, int64_t count, int64_t passes,
                                int64_t* reserved) {
  EndlessDevice device;
  const StreamOrder order;
  replay::PendingFrees pending(order, device, [](Index) {});
  const std::unique_ptr<replay::Allocator> model =
      replay::ParseAllocator("torch")->make(device, pending);
  const auto allocate = [&](int64_t bytes) { return *model->Allocate({bytes, 0}); };
  const auto free = [&](const replay::Grant& grant) { model->Free(grant); };
  TimeRequests<replay::Grant>(requests, count, 1, allocate, free);
  *reserved = device.reserved;
  return TimeRequests<replay::Grant>(requests, count, passes, allocate, free);
}

}  // namespace gpurewind
