#include "replay/gpu/exact/transfers.h"

namespace gpurewind::replay::gpu {
namespace {

// CUDA_MEMCPY3D or CUDA_MEMCPY3D_PEER.
template <typename Shape>
Shape ShapeOf(const stored::Copy& copy, CopySide to, CopySide from) {
  const auto type = [](const stored::Side& side) {
    return side.on_host() ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
  };
  const auto pitch = [&](const stored::Side& side) {
    return side.on_host() ? copy.width() : std::max(side.pitch(), copy.width());
  };
  const auto rows = [&](const stored::Side& side) {
    return side.on_host() ? copy.height() : std::max(side.rows_per_layer(), copy.height());
  };
  return {.srcMemoryType = type(copy.from()),
          .srcHost = reinterpret_cast<void*>(from.address),
          .srcDevice = from.address,
          .srcPitch = pitch(copy.from()),
          .srcHeight = rows(copy.from()),
          .dstMemoryType = type(copy.to()),
          .dstHost = reinterpret_cast<void*>(to.address),
          .dstDevice = to.address,
          .dstPitch = pitch(copy.to()),
          .dstHeight = rows(copy.to()),
          .WidthInBytes = copy.width(),
          .Height = copy.height(),
          .Depth = copy.depth()};
}

bool IsOneRow(const stored::Copy& copy) { return copy.height() == 1 && copy.depth() == 1; }

// A pool's or a mapping's memory is open only to its own device, so only these calls can move it to
// another.
CUresult CopyBetweenPeers(const stored::Copy& copy, CopySide to, CopySide from, CUstream stream) {
  static const auto row = GPUREWIND_FIND_CALL(MemcpyPeerAsync, 4000);
  static const auto rows = GPUREWIND_FIND_CALL(Memcpy3DPeerAsync, 4000);
  if (IsOneRow(copy)) {
    return row.Try(to.address, to.context, from.address, from.context, copy.width(), stream);
  }
  auto shape = ShapeOf<CUDA_MEMCPY3D_PEER>(copy, to, from);
  shape.srcContext = from.context;
  shape.dstContext = to.context;
  return rows.Try(&shape, stream);
}

}  // namespace

// The driver is told the direction. Left to infer it, it would take a freed device address for the
// host's, and crash on it instead of refusing.
CUresult EnqueueCopy(const stored::Copy& copy, CopySide to, CopySide from, CUcontext context,
                     CUstream stream) {
  static const auto upload = GPUREWIND_FIND_CALL(MemcpyHtoDAsync, 3020);
  static const auto download = GPUREWIND_FIND_CALL(MemcpyDtoHAsync, 3020);
  static const auto within = GPUREWIND_FIND_CALL(MemcpyDtoDAsync, 3020);
  static const auto rows = GPUREWIND_FIND_CALL(Memcpy3DAsync, 3020);
  if (!IsUpload(copy) && !IsDownload(copy) && (to.context != context || from.context != context)) {
    return CopyBetweenPeers(copy, to, from, stream);
  }
  if (!IsOneRow(copy)) {
    const auto shape = ShapeOf<CUDA_MEMCPY3D>(copy, to, from);
    return rows.Try(&shape, stream);
  }
  const size_t bytes = copy.width();
  if (IsUpload(copy)) {
    return upload.Try(to.address, reinterpret_cast<void*>(from.address), bytes, stream);
  }
  if (IsDownload(copy)) {
    return download.Try(reinterpret_cast<void*>(to.address), from.address, bytes, stream);
  }
  return within.Try(to.address, from.address, bytes, stream);
}

CUresult EnqueueFill(const stored::Fill& fill, CUdeviceptr to, CUstream stream) {
  const auto run = [&](const auto& row, const auto& rows) {
    if (fill.height() == 1) return row.Try(to, fill.value(), fill.width(), stream);
    return rows.Try(to, fill.pitch(), fill.value(), fill.width(), fill.height(), stream);
  };
  static const auto rows_8 = GPUREWIND_FIND_CALL(MemsetD2D8Async, 3020);
  static const auto row_16 = GPUREWIND_FIND_CALL(MemsetD16Async, 3020);
  static const auto rows_16 = GPUREWIND_FIND_CALL(MemsetD2D16Async, 3020);
  static const auto row_32 = GPUREWIND_FIND_CALL(MemsetD32Async, 3020);
  static const auto rows_32 = GPUREWIND_FIND_CALL(MemsetD2D32Async, 3020);
  if (fill.element_size() == 4) return run(row_32, rows_32);
  return fill.element_size() == 2 ? run(row_16, rows_16) : run(Cuda().MemsetD8Async, rows_8);
}

}  // namespace gpurewind::replay::gpu
