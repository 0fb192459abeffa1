#include "replay/gpu/device/copies.h"

#include <algorithm>

namespace gpurewind::replay::gpu {
namespace {

using Side = Transfer::Side;

// A larger copy to or from pageable memory is timed instead, to spare the host's memory.
constexpr int64_t kMaxPageableCopy = 1024 * kMiB;

int16_t PlaceOf(const Transfer& transfer, Side side) {
  return side == Side::kDevice ? transfer.device : kNoDevice;
}

}  // namespace

std::optional<Transfer> TransferOf(const Plan& plan, const ProcessPlan& process, Index work) {
  const QueueEntry& info = process.order.works[work];
  const Operation& operation = process.process->operations[info.first_operation];
  if (info.operation_count != 1 || operation.bytes <= 0) return std::nullopt;
  const auto between = [&](Side from, Side to) {
    return Transfer{from, to, operation.bytes, process.process->streams[info.stream].device};
  };
  if (operation.kind == OperationKind::Memset) return between(Side::kNone, Side::kDevice);
  if (operation.kind != OperationKind::Copy) return std::nullopt;

  // As in "Memcpy HtoD (Pageable -> Device)", which is how profilers name them too.
  const std::string_view name = plan.trace->names[operation.name];
  const auto says = [&](std::string_view word) { return name.find(word) != name.npos; };
  const Side host = says("Pageable") ? Side::kPageable : Side::kPinned;
  if (says("DtoD")) return between(Side::kDevice, Side::kDevice);
  if (host == Side::kPageable && operation.bytes > kMaxPageableCopy) return std::nullopt;
  if (says("HtoD")) return between(host, Side::kDevice);
  if (says("DtoH")) return between(Side::kDevice, host);
  return std::nullopt;
}

Copies::Copies(const Plan& plan, const ProcessPlan& process, Buffers& buffers) : buffers_(buffers) {
  int64_t pageable = 0;
  for (Index work = 0; work < process.order.works.size(); ++work) {
    const std::optional<Transfer> transfer = TransferOf(plan, process, work);
    if (!transfer) continue;
    for (const Side side : {transfer->from, transfer->to}) {
      if (side == Side::kPageable) pageable = std::max(pageable, transfer->bytes);
      if (side != Side::kDevice && side != Side::kPinned) continue;
      needs_[PlaceOf(*transfer, side)].Include(transfer->bytes, transfer->from == transfer->to);
    }
  }
  // Filling it now keeps page faults out of the copies' times.
  pageable_.resize(pageable);
}

uint64_t Copies::Borrow(const Transfer& transfer, Side side, uint64_t other) const {
  if (side == Side::kPageable) return reinterpret_cast<uint64_t>(pageable_.data());
  return buffers_.Borrow(PlaceOf(transfer, side), transfer.bytes, other);
}

std::function<void(CUstream)> Copies::Prepare(const Transfer& transfer) const {
  const int64_t bytes = transfer.bytes;
  const CUdeviceptr to = Borrow(transfer, transfer.to, 0);
  if (to == 0) return {};
  if (transfer.from == Side::kNone) {
    return [=](CUstream stream) { Cuda().MemsetD8Async(to, 0, bytes, stream); };
  }
  const CUdeviceptr from = Borrow(transfer, transfer.from, to);
  if (from == 0) return {};
  return [=](CUstream stream) { Cuda().MemcpyAsync(to, from, bytes, stream); };
}

}  // namespace gpurewind::replay::gpu
