// What the recorder knows about contexts and streams. It asks the driver once, on first sight.
#pragma once

#include <atomic>

#include "recorder/preload/driver/api.h"
#include "recorder/preload/recording.h"

namespace gpurewind::recorder::preload {

struct Stream;

struct Context {
  CUcontext handle = nullptr;
  std::atomic<Stream*> legacy_stream = nullptr;  // once it has been used
  std::atomic<bool> has_ended = false;
  int16_t device = kNoDevice;
  int64_t total_memory = kUnknownSize;
  CUdeviceptr progress_words = 0;  // 0 if its streams get no markers
  std::atomic<bool> has_allocated = false;
  std::atomic<uint32_t> synchronizations = 1;  // from 1, so that a new stream knows none
};

struct Stream {
  CUstream handle = nullptr;  // never null: a default stream goes by its explicit handle
  Context* context = nullptr;
  int16_t device = kNoDevice;
  uint32_t index = kNoIndex;
  std::atomic<uint32_t> unmarked_operations = 0;
  // Since it or its context was last synchronised; counted only while that decides on markers.
  std::atomic<uint32_t> launched_since_wait = 0;
  std::atomic<uint32_t> known_synchronizations = 0;
};

// `handle` must be current.
[[gnu::cold]] Context* SwitchToContext(CUcontext handle);

// Null if the thread has no usable context.
inline Context* CurrentContext() {
  CUcontext handle = nullptr;
  if (Driver().CtxGetCurrent(&handle) != CUDA_SUCCESS || handle == nullptr) [[unlikely]]
    return nullptr;
  Context* latest = this_thread.latest_context;
  if (latest != nullptr && latest->handle == handle && !latest->has_ended) [[likely]]
    return latest;
  return SwitchToContext(handle);
}

// Null unless it has been current in some recorded call.
Context* KnownContext(CUcontext handle);
// Handles are reused, so what is destroyed must be forgotten.
void ForgetContext(Context& context);

// FindStream's slower cases. The first handle is not null.
Stream* FindOtherStream(CUstream handle);
[[gnu::cold]] Stream* AddLegacyStream(Context* context);

// Null if the handle is invalid. `per_thread` says which default stream a null handle means.
inline Stream* FindStream(CUstream handle, bool per_thread = false) {
  if (handle == nullptr) handle = per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  if (handle != CU_STREAM_LEGACY) return FindOtherStream(handle);
  Context* context = CurrentContext();
  Stream* known = context != nullptr ? context->legacy_stream.load() : nullptr;
  return known != nullptr ? known : AddLegacyStream(context);
}

// The same, where a default stream means that of `device`, which need not be current.
Stream* FindStreamOn(int16_t device, CUstream handle);
// For a handle that the job is not using right now: it may be destroyed, so the driver is not
// asked, and `device` need not be current.
const Stream* KnownStream(CUstream handle, int16_t device);
Stream* AddStream(CUstream handle);
void ForgetStream(CUstream handle);

inline uint32_t IndexOf(const Stream* stream) {
  return stream != nullptr ? stream->index : kNoIndex;
}
inline int16_t DeviceOf(const Context* context) {
  return context != nullptr ? context->device : kNoDevice;
}

[[gnu::visibility("hidden")]] extern constinit std::atomic<int> open_captures;

// While any stream is being captured into a graph, many harmless calls would break the capture.
inline bool AnyCaptureIsOpen() { return open_captures.load(std::memory_order_relaxed) > 0; }
inline void CountCaptures(int change) { open_captures += change; }
bool IsCapturing(const Stream* stream);

}  // namespace gpurewind::recorder::preload
