// Copies and memsets, with the blocking that NVIDIA documents for each kind of memory.

#include <bit>
#include <cstring>

#include "standin/driver/graph.h"
#include "standin/driver/memory.h"
#include "standin/driver/torch/blocks.h"

namespace gpurewind::standin {
namespace {

// Uploads from pageable memory up to this size are staged, and do not wait for the stream.
constexpr size_t kStagingBytes = 64 << 10;

// One side of a copy.
struct Side {
  CUdeviceptr address;
  size_t pitch;
  size_t rows_per_layer;
  Region region;
  ContentsPtr contents;

  char* Row(size_t layer, size_t row) const {
    return reinterpret_cast<char*>(address + (layer * rows_per_layer + row) * pitch);
  }
  bool Lost() const { return region.kind != MemoryKind::kPageable && !Mapped(address); }
};

Side FindSide(const CUDA_MEMCPY3D& copy, CUmemorytype type, const void* host, CUdeviceptr device,
              size_t pitch, size_t rows, const std::array<size_t, 3>& corner) {
  if (type == CU_MEMORYTYPE_ARRAY) {
    throw Failure{Unimplemented("copying CUDA arrays", CUDA_ERROR_NOT_SUPPORTED)};
  }
  RequireValid(copy.Height * copy.Depth <= 1 || pitch >= copy.WidthInBytes);
  Side side = {type == CU_MEMORYTYPE_HOST ? reinterpret_cast<CUdeviceptr>(host) : device, pitch,
               rows};
  side.address = reinterpret_cast<CUdeviceptr>(side.Row(corner[2], corner[1])) + corner[0];
  const size_t last_row = side.Row(copy.Depth - 1, copy.Height - 1) - side.Row(0, 0);
  side.region = Locate(side.address, last_row + copy.WidthInBytes);
  side.contents = ContentsAt(side.address);
  RequireValid(type != CU_MEMORYTYPE_DEVICE || side.region.kind != MemoryKind::kPageable);
  return side;
}

bool OnHost(MemoryKind kind) {
  return kind == MemoryKind::kPageable || kind == MemoryKind::kPinned;
}

double CopySpeed(const Region& from, const Region& to) {
  if (OnHost(from.kind) || OnHost(to.kind)) return kHostBytesPerNanosecond;
  return from.device == to.device ? kDeviceBytesPerNanosecond / 2 : kPeerBytesPerNanosecond;
}

void MoveRows(const Side& from, const Side& to, size_t width, size_t height, size_t depth) {
  for (size_t layer = 0; layer < depth; ++layer) {
    for (size_t row = 0; row < height; ++row) {
      std::memmove(to.Row(layer, row), from.Row(layer, row), width);
    }
  }
}

// Between blocks, what was not computed stays so. Any other memory gets a guess in its place.
void PassOnContents(const Side& from, const Side& to, const CUDA_MEMCPY3D& copy, bool has_moved,
                    const Reader& reader) {
  const size_t width = copy.WidthInBytes;
  bool is_guessed = false;
  for (size_t layer = 0; layer < copy.Depth; ++layer) {
    for (size_t row = 0; row < copy.Height; ++row) {
      const auto source = reinterpret_cast<CUdeviceptr>(from.Row(layer, row));
      const size_t computed = has_moved ? ComputedPrefix(from.contents, source, width) : 0;
      SetComputedPrefix(to.contents, reinterpret_cast<CUdeviceptr>(to.Row(layer, row)), width,
                        computed);
      if (computed == width || from.contents == nullptr) continue;
      if (to.contents != nullptr) {
        const bool is_count = from.contents->rest == Uncomputed::kCount;
        to.contents->rest = is_count ? Uncomputed::kInt32 : from.contents->rest;
      } else if (has_moved || OnHost(to.region.kind)) {
        Guess(*from.contents, source, to.Row(layer, row), width, has_moved);
      }
      is_guessed = OnHost(to.region.kind);
    }
  }
  if (is_guessed) LogUncomputedRead(reader, from.contents->rest);
}

// `staged`: a pageable source is read now, since the caller may change it once the call returns.
Command MakeCopy(const CUDA_MEMCPY3D& copy, bool staged) {
  const size_t width = copy.WidthInBytes;
  const size_t height = copy.Height;
  const size_t depth = copy.Depth;
  const size_t bytes = width * height * depth;
  RequireValid(bytes > 0);
  Side from = FindSide(copy, copy.srcMemoryType, copy.srcHost, copy.srcDevice, copy.srcPitch,
                       copy.srcHeight, {copy.srcXInBytes, copy.srcY, copy.srcZ});
  const Side to = FindSide(copy, copy.dstMemoryType, copy.dstHost, copy.dstDevice, copy.dstPitch,
                           copy.dstHeight, {copy.dstXInBytes, copy.dstY, copy.dstZ});
  Work work;
  work.activity = {
      .kind = Activity::kCopy, .bytes = bytes, .from = from.region.kind, .to = to.region.kind};
  work.duration = TimeFor(bytes, CopySpeed(from.region, to.region));
  const bool moves = bytes <= The<Settings>().payload_limit;
  work.host_visible = moves && to.region.kind != MemoryKind::kDevice;

  std::shared_ptr<std::vector<char>> staging;
  if (moves && staged && from.region.kind == MemoryKind::kPageable) {
    staging = std::make_shared<std::vector<char>>(bytes);
    const Side packed = {reinterpret_cast<CUdeviceptr>(staging->data()), width, height,
                         from.region};
    MoveRows(from, packed, width, height, depth);
    from = packed;
  }
  work.effect = [from, to, copy, moves, staging, reader = Reader()] {
    if (from.Lost() || to.Lost()) return CUDA_ERROR_ILLEGAL_ADDRESS;
    if (moves) MoveRows(from, to, copy.WidthInBytes, copy.Height, copy.Depth);
    if (from.contents || to.contents) PassOnContents(from, to, copy, moves, reader);
    return CUDA_SUCCESS;
  };
  return {CU_GRAPH_NODE_TYPE_MEMCPY, std::move(work), copy};
}

void Copy(const CUDA_MEMCPY3D& copy, CUstream handle, bool asynchronous) {
  const StreamPtr stream = GetStream(handle);
  if (copy.WidthInBytes * copy.Height * copy.Depth == 0) return;
  if (!asynchronous) RefuseIfCapturing(*stream);
  Command command = MakeCopy(copy, !Capturing(*stream));
  const Activity& activity = command.work.activity;
  const bool blocks =
      asynchronous ? activity.to == MemoryKind::kPageable ||
                         (OnHost(activity.from) && OnHost(activity.to)) ||
                         (activity.from == MemoryKind::kPageable && activity.bytes > kStagingBytes)
                   : activity.from != MemoryKind::kDevice || activity.to != MemoryKind::kDevice;
  const OperationPtr operation = Submit(*stream, std::move(command));
  if (blocks) Await(operation);
}

constexpr CUmemorytype kHost = CU_MEMORYTYPE_HOST;
constexpr CUmemorytype kDevice = CU_MEMORYTYPE_DEVICE;
constexpr CUmemorytype kAny = CU_MEMORYTYPE_UNIFIED;

template <typename To, typename From>
CUDA_MEMCPY3D Linear(CUmemorytype to_type, To to, CUmemorytype from_type, From from, size_t bytes) {
  CUDA_MEMCPY3D copy = {.srcMemoryType = from_type, .dstMemoryType = to_type};
  if constexpr (std::is_pointer_v<From>) {
    copy.srcHost = from;
  } else {
    copy.srcDevice = from;
  }
  if constexpr (std::is_pointer_v<To>) {
    copy.dstHost = to;
  } else {
    copy.dstDevice = to;
  }
  copy.WidthInBytes = bytes;
  copy.Height = copy.Depth = 1;
  return copy;
}

CUDA_MEMCPY3D OneLayer(const CUDA_MEMCPY2D& flat) {
  return {flat.srcXInBytes,
          flat.srcY,
          0,
          0,
          flat.srcMemoryType,
          flat.srcHost,
          flat.srcDevice,
          flat.srcArray,
          nullptr,
          flat.srcPitch,
          0,
          flat.dstXInBytes,
          flat.dstY,
          0,
          0,
          flat.dstMemoryType,
          flat.dstHost,
          flat.dstDevice,
          flat.dstArray,
          nullptr,
          flat.dstPitch,
          0,
          flat.WidthInBytes,
          flat.Height,
          1};
}

template <typename Element>
void Fill(CUdeviceptr address, size_t pitch, Element value, size_t width, size_t height,
          CUstream handle, bool asynchronous) {
  const StreamPtr stream = GetStream(handle);
  if (width * height == 0) return;
  Command command = MemsetCommand({address, pitch, value, sizeof value, width, height});
  const bool blocks = !asynchronous && command.work.activity.to != MemoryKind::kDevice;
  const OperationPtr operation = Submit(*stream, std::move(command));
  if (blocks) Await(operation);
}

}  // namespace

Command CopyCommand(const CUDA_MEMCPY3D& parameters) { return MakeCopy(parameters, false); }

Command MemsetCommand(const CUDA_MEMSET_NODE_PARAMS& parameters) {
  const auto [address, pitch, value, element, width, height] = parameters;
  RequireValid((element == 1 || element == 2 || element == 4) && address % element == 0 &&
               width > 0 && width <= kMaxMemory && height > 0 &&
               (height == 1 || pitch >= width * element));
  const MemoryKind kind = Locate(address, (height - 1) * pitch + width * element).kind;
  RequireValid(kind != MemoryKind::kPageable);
  const size_t bytes = width * element * height;
  Work work;
  work.activity = {.kind = Activity::kMemset, .bytes = bytes, .value = value, .to = kind};
  work.duration = TimeFor(bytes, kDeviceBytesPerNanosecond);
  work.host_visible = kind != MemoryKind::kDevice;
  work.effect = [set = parameters, bytes, contents = ContentsAt(address)] {
    if (!Mapped(set.dst)) return CUDA_ERROR_ILLEGAL_ADDRESS;
    const size_t row_bytes = set.width * set.elementSize;
    if (bytes > The<Settings>().payload_limit) {
      SetComputed(contents, set.dst, (set.height - 1) * set.pitch + row_bytes, false);
      return CUDA_SUCCESS;
    }
    for (size_t row = 0; row < set.height; ++row) {
      char* start = reinterpret_cast<char*>(set.dst + row * set.pitch);
      SetComputed(contents, set.dst + row * set.pitch, row_bytes, true);
      std::memcpy(start, &set.value, set.elementSize);
      for (size_t filled = set.elementSize; filled < row_bytes; filled *= 2) {
        std::memcpy(start + filled, start, std::min(filled, row_bytes - filled));
      }
    }
    return CUDA_SUCCESS;
  };
  return {CU_GRAPH_NODE_TYPE_MEMSET, std::move(work), parameters};
}

namespace api {

void Memcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  Copy(Linear(kAny, to, kAny, from, bytes), nullptr, false);
}

void MemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  Copy(Linear(kAny, to, kAny, from, bytes), stream, true);
}

void MemcpyHtoD_v2(CUdeviceptr to, const void* from, size_t bytes) {
  Copy(Linear(kDevice, to, kHost, from, bytes), nullptr, false);
}

void MemcpyHtoDAsync_v2(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  Copy(Linear(kDevice, to, kHost, from, bytes), stream, true);
}

void MemcpyDtoH_v2(void* to, CUdeviceptr from, size_t bytes) {
  Copy(Linear(kHost, to, kDevice, from, bytes), nullptr, false);
}

void MemcpyDtoHAsync_v2(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  Copy(Linear(kHost, to, kDevice, from, bytes), stream, true);
}

void MemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  Copy(Linear(kDevice, to, kDevice, from, bytes), nullptr, false);
}

void MemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  Copy(Linear(kDevice, to, kDevice, from, bytes), stream, true);
}

void MemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
                     size_t bytes, CUstream stream) {
  for (CUcontext context : {to_context, from_context}) Usable(Contexts::Get(context).get());
  MemcpyDtoDAsync_v2(to, from, bytes, stream);
}

void MemcpyPeer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
                size_t bytes) {
  MemcpyPeerAsync(to, to_context, from, from_context, bytes, nullptr);
}

void Memcpy2D_v2(const CUDA_MEMCPY2D* copy) { Copy(OneLayer(Out(copy)), nullptr, false); }

void Memcpy2DUnaligned_v2(const CUDA_MEMCPY2D* copy) { Memcpy2D_v2(copy); }

void Memcpy2DAsync_v2(const CUDA_MEMCPY2D* copy, CUstream stream) {
  Copy(OneLayer(Out(copy)), stream, true);
}

void Memcpy3D_v2(const CUDA_MEMCPY3D* copy) { Copy(Out(copy), nullptr, false); }

void Memcpy3DAsync_v2(const CUDA_MEMCPY3D* copy, CUstream stream) { Copy(Out(copy), stream, true); }

void Memcpy3DPeerAsync(const CUDA_MEMCPY3D_PEER* peers, CUstream stream) {
  // The two are laid out alike, with the contexts in the other's reserved members.
  const auto copy = std::bit_cast<CUDA_MEMCPY3D>(Out(peers));
  for (CUcontext context : {peers->dstContext, peers->srcContext}) {
    Usable(Contexts::Get(context).get());
  }
  Copy(copy, stream, true);
}

// Each member of the batch is a copy of its own. None is queued unless all are valid.
void MemcpyBatchAsync(CUdeviceptr* to, CUdeviceptr* from, size_t* bytes, size_t count,
                      CUmemcpyAttributes* attributes, size_t*, size_t attribute_count,
                      size_t* failed, CUstream handle) {
  const StreamPtr stream = GetStream(handle);
  SetIfAsked(failed, SIZE_MAX);
  RequireValid(to && from && bytes && count > 0 && attributes && attribute_count > 0 &&
               stream != stream->context->legacy_stream);
  for (size_t i = 0; i < count; ++i) {
    SetIfAsked(failed, i);
    Locate(to[i], bytes[i]);
    Locate(from[i], bytes[i]);
  }
  SetIfAsked(failed, SIZE_MAX);
  for (size_t i = 0; i < count; ++i) MemcpyAsync(to[i], from[i], bytes[i], handle);
}

void MemcpyBatchAsync_v2(CUdeviceptr* to, CUdeviceptr* from, size_t* bytes, size_t count,
                         CUmemcpyAttributes* attributes, size_t* attribute_starts,
                         size_t attribute_count, CUstream stream) {
  MemcpyBatchAsync(to, from, bytes, count, attributes, attribute_starts, attribute_count, nullptr,
                   stream);
}

void MemsetD8_v2(CUdeviceptr to, unsigned char value, size_t count) {
  Fill(to, 0, value, count, 1, nullptr, false);
}

void MemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  Fill(to, 0, value, count, 1, stream, true);
}

void MemsetD2D8_v2(CUdeviceptr to, size_t pitch, unsigned char value, size_t width, size_t height) {
  Fill(to, pitch, value, width, height, nullptr, false);
}

void MemsetD2D8Async(CUdeviceptr to, size_t pitch, unsigned char value, size_t width, size_t height,
                     CUstream stream) {
  Fill(to, pitch, value, width, height, stream, true);
}

void MemsetD16_v2(CUdeviceptr to, unsigned short value, size_t count) {
  Fill(to, 0, value, count, 1, nullptr, false);
}

void MemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream stream) {
  Fill(to, 0, value, count, 1, stream, true);
}

void MemsetD2D16_v2(CUdeviceptr to, size_t pitch, unsigned short value, size_t width,
                    size_t height) {
  Fill(to, pitch, value, width, height, nullptr, false);
}

void MemsetD2D16Async(CUdeviceptr to, size_t pitch, unsigned short value, size_t width,
                      size_t height, CUstream stream) {
  Fill(to, pitch, value, width, height, stream, true);
}

void MemsetD32_v2(CUdeviceptr to, unsigned value, size_t count) {
  Fill(to, 0, value, count, 1, nullptr, false);
}

void MemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  Fill(to, 0, value, count, 1, stream, true);
}

void MemsetD2D32_v2(CUdeviceptr to, size_t pitch, unsigned value, size_t width, size_t height) {
  Fill(to, pitch, value, width, height, nullptr, false);
}

void MemsetD2D32Async(CUdeviceptr to, size_t pitch, unsigned value, size_t width, size_t height,
                      CUstream stream) {
  Fill(to, pitch, value, width, height, stream, true);
}

}  // namespace api
}  // namespace gpurewind::standin
