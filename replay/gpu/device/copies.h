// Makes a trace's copies and memsets again, of the recorded size and between the same kinds of
// memory, on borrowed buffers.
#pragma once

#include <optional>

#include "replay/engine/plan.h"
#include "replay/gpu/device/buffers.h"

namespace gpurewind::replay::gpu {

struct Transfer {
  enum class Side : uint8_t { kNone, kDevice, kPinned, kPageable };

  Side from;  // kNone for a memset
  Side to;
  int64_t bytes;
  int16_t device;
};

// Empty unless the work is one copy or memset, of known size and direction, within a device or
// between it and the host.
std::optional<Transfer> TransferOf(const Plan& plan, const ProcessPlan& process, Index work);

class Copies {
 public:
  Copies(const Plan& plan, const ProcessPlan& process, Buffers& buffers);

  const BufferNeeds& needs() const { return needs_; }

  // What puts it on a stream; empty if no buffer can be borrowed. The caller holds Buffers::Lend.
  std::function<void(CUstream)> Prepare(const Transfer& transfer) const;

 private:
  uint64_t Borrow(const Transfer& transfer, Transfer::Side side, uint64_t other) const;

  Buffers& buffers_;
  BufferNeeds needs_;
  std::vector<char> pageable_;
};

}  // namespace gpurewind::replay::gpu
