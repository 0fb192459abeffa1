// The flags follow NVIDIA's "API synchronization behavior".
#include "recorder/preload/driver/copies.h"

namespace gpurewind::recorder::preload {
namespace {

// By source, then destination; spelled as PyTorch's profiler does.
constexpr const char* kCopyNames[3][3] = {
    {"Memcpy HtoH (Pageable -> Pageable)", "Memcpy HtoH (Pageable -> Pinned)",
     "Memcpy HtoD (Pageable -> Device)"},
    {"Memcpy HtoH (Pinned -> Pageable)", "Memcpy HtoH (Pinned -> Pinned)",
     "Memcpy HtoD (Pinned -> Device)"},
    {"Memcpy DtoH (Device -> Pageable)", "Memcpy DtoH (Device -> Pinned)",
     "Memcpy DtoD (Device -> Device)"},
};

// The programming guide promises that uploads of up to this size are asynchronous.
constexpr size_t kMaxInlineUpload = 64 << 10;

std::optional<CallFlag> Blocking(Place to, Place from, size_t bytes, bool is_async) {
  if (to == Place::kDevice && from == Place::kDevice) return std::nullopt;
  if (to != Place::kDevice && from != Place::kDevice) return CallFlag::WaitsForItself;
  if (to == Place::kPageable) return CallFlag::WaitsForItself;
  if (from == Place::kPageable) {
    if (is_async && bytes <= kMaxInlineUpload) return std::nullopt;
    return CallFlag::DrainsStream;
  }
  if (is_async) return std::nullopt;
  return CallFlag::WaitsForItself;
}

// The driver accepts an empty copy or memset, and queues nothing.
CUresult IssueUnlessEmpty(DriverCall& call, CallKind kind, const char* label, size_t bytes,
                          AsyncStream stream, std::optional<CallFlag> blocking) {
  call.On(stream.value_or(nullptr));
  if (bytes == 0) return call.Run();
  if (blocking && !call.is_captured()) call.Flag(*blocking);
  return call.Work(StaticText(label), static_cast<int64_t>(bytes)).Issue(kind);
}

}  // namespace

Place PlaceOfUnified(CUdeviceptr address) {
  unsigned type = 0;
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  void* value = &type;
  // Unlike its singular twin, this succeeds on memory that the driver does not know.
  Driver().PointerGetAttributes(1U, &attribute, &value, address);
  if (type == CU_MEMORYTYPE_HOST) return Place::kPinned;
  return type == 0 ? Place::kPageable : Place::kDevice;
}

Place PlaceOf(const void* host) { return PlaceOfUnified(Word(host)); }

Place PlaceOf(CUmemorytype type, const void* host, CUdeviceptr device) {
  if (type == CU_MEMORYTYPE_HOST) return PlaceOf(host);
  return type == CU_MEMORYTYPE_UNIFIED ? PlaceOfUnified(device) : Place::kDevice;
}

const char* CopyName(Place to, Place from) { return kCopyNames[Word(from)][Word(to)]; }

CUresult CopyBetween(DriverCall& call, Place to, Place from, size_t bytes, AsyncStream stream) {
  return IssueUnlessEmpty(call, CallKind::Copy, CopyName(to, from), bytes, stream,
                          Blocking(to, from, bytes, stream.has_value()));
}

CUresult CopyUnified(DriverCall& call, CUdeviceptr to, CUdeviceptr from, size_t bytes,
                     AsyncStream stream) {
  return CopyBetween(call, PlaceOfUnified(to), PlaceOfUnified(from), bytes, stream);
}

CUresult IssueBatch(DriverCall& call, const size_t* sizes, size_t count, CUstream stream) {
  int64_t bytes = sizes != nullptr ? 0 : kUnknownSize;
  for (size_t i = 0; sizes != nullptr && i < count; ++i) bytes += static_cast<int64_t>(sizes[i]);
  return call.On(stream).Work(StaticText("Memcpy batch"), bytes).Issue(CallKind::Copy);
}

CUresult IssueMemset(DriverCall& call, CUdeviceptr address, size_t bytes, AsyncStream stream) {
  std::optional<CallFlag> blocking;
  if (!stream && PlaceOfUnified(address) == Place::kPinned) blocking = CallFlag::WaitsForItself;
  return IssueUnlessEmpty(call, CallKind::Memset, "Memset", bytes, stream, blocking);
}

}  // namespace gpurewind::recorder::preload
