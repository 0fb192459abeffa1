// Handlers for copies and memsets. Each serves a function and its Async twin, which has a stream.
#pragma once

#include <optional>

#include "recorder/preload/driver/call.h"

namespace gpurewind::recorder::preload {

using AsyncStream = std::optional<CUstream>;

enum class Place { kPageable, kPinned, kDevice };

// A typed argument says where its memory is; a unified address needs a look-up.
Place PlaceOfUnified(CUdeviceptr address);
Place PlaceOf(const void* host);
inline Place PlaceOf(CUdeviceptr /*device*/) { return Place::kDevice; }

const char* CopyName(Place to, Place from);

CUresult CopyBetween(DriverCall& call, Place to, Place from, size_t bytes, AsyncStream stream);

CUresult Copy(DriverCall& call, auto to, auto from, size_t bytes, auto... stream) {
  return CopyBetween(call, PlaceOf(to), PlaceOf(from), bytes, AsyncStream(stream...));
}

CUresult CopyToArray(DriverCall& call, CUarray /*to*/, size_t /*offset*/, auto from, size_t bytes,
                     auto... stream) {
  return CopyBetween(call, Place::kDevice, PlaceOf(from), bytes, AsyncStream(stream...));
}

CUresult CopyFromArray(DriverCall& call, auto to, CUarray /*from*/, size_t /*offset*/, size_t bytes,
                       auto... stream) {
  return CopyBetween(call, PlaceOf(to), Place::kDevice, bytes, AsyncStream(stream...));
}

// Between arrays or between contexts: the second and fourth arguments say where.
CUresult CopyOnDevices(DriverCall& call, auto /*to*/, auto /*where*/, auto /*from*/,
                       auto /*whence*/, size_t bytes, auto... stream) {
  return CopyBetween(call, Place::kDevice, Place::kDevice, bytes, AsyncStream(stream...));
}

CUresult CopyUnified(DriverCall& call, CUdeviceptr to, CUdeviceptr from, size_t bytes,
                     AsyncStream stream = {});

Place PlaceOf(CUmemorytype type, const void* host, CUdeviceptr device);

// For 2D, 3D and 3D peer copies.
CUresult CopyShaped(DriverCall& call, const auto* copy, auto... stream) {
  if (copy == nullptr) return call.Run(CallKind::Copy);
  size_t bytes = copy->WidthInBytes * copy->Height;
  if constexpr (requires { copy->Depth; }) bytes *= copy->Depth;
  return CopyBetween(call, PlaceOf(copy->dstMemoryType, copy->dstHost, copy->dstDevice),
                     PlaceOf(copy->srcMemoryType, copy->srcHost, copy->srcDevice), bytes,
                     AsyncStream(stream...));
}

CUresult IssueBatch(DriverCall& call, const size_t* sizes, size_t count, CUstream stream);

// CUDA 13 dropped an argument from each of these, just before the stream.
CUresult CopyBatch(DriverCall& call, CUdeviceptr* /*to*/, CUdeviceptr* /*from*/, size_t* sizes,
                   size_t count, auto... rest) {
  return IssueBatch(call, sizes, count, LastOf(rest...));
}

CUresult CopyShapedBatch(DriverCall& call, auto... arguments) {
  return IssueBatch(call, nullptr, 0, LastOf(arguments...));
}

// Batches of one, so they never wait as a plain copy of pageable memory does.
inline CUresult CopyWithAttributes(DriverCall& call, CUdeviceptr /*to*/, CUdeviceptr /*from*/,
                                   size_t bytes, CUmemcpyAttributes* /*hints*/, CUstream stream) {
  return IssueBatch(call, &bytes, 1, stream);
}

CUresult IssueMemset(DriverCall& call, CUdeviceptr address, size_t bytes, AsyncStream stream);

CUresult Memset(DriverCall& call, CUdeviceptr address, auto value, size_t count, auto... stream) {
  return IssueMemset(call, address, sizeof value * count, AsyncStream(stream...));
}

CUresult Memset2D(DriverCall& call, CUdeviceptr address, size_t /*pitch*/, auto value, size_t width,
                  size_t height, auto... stream) {
  return IssueMemset(call, address, sizeof value * width * height, AsyncStream(stream...));
}

}  // namespace gpurewind::recorder::preload
