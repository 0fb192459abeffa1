// No cache: each request is a cuMemAlloc, and each free a cuMemFree.
#include "replay/allocators/options.h"
#include "replay/allocators/registry.h"

namespace gpurewind::replay {
namespace {

class Direct : public Allocator {
 public:
  explicit Direct(Driver& driver) : driver_(driver) {}

  FreeRule free_rule() const override { return FreeRule::kWaitsForDevice; }

  std::optional<Grant> Allocate(const Request& request) override {
    const std::optional<uint64_t> address = driver_.Allocate(request.bytes, request);
    if (!address) return std::nullopt;
    return Grant{*address, request.bytes};
  }

  void Free(const Grant& grant) override { driver_.Free(grant.address, grant.block); }

 private:
  Driver& driver_;
};

}  // namespace

Result<AllocatorModel> DirectModel(std::string_view options) {
  RETURN_IF_ERROR(ParseOptions(options, {}).status());
  return AllocatorModel{
      .make = [](Driver& driver, PendingFrees&) { return std::make_unique<Direct>(driver); },
      .identity = "direct",
      .caveats = {"direct counts bytes as requested; the driver's own rounding is not modelled"}};
}

}  // namespace gpurewind::replay
