// What the recorder knows about contexts and streams. It asks the driver once, on first sight.
#pragma once

#include <atomic>

#include "recorder/preload/driver/api.h"
#include "schema/records.h"

namespace gpurewind::preload {

struct Context {
  CUcontext handle = nullptr;
  int16_t device = kNoDevice;
  int64_t total_memory = kUnknownSize;
  CUdeviceptr progress_words = 0;  // 0 if its streams get no markers
  std::atomic<bool> has_allocated = false;
};

struct Stream {
  CUstream handle = nullptr;  // never null: a default stream goes by its explicit handle
  Context* context = nullptr;
  uint32_t index = kNoIndex;
  std::atomic<uint32_t> unmarked_operations = 0;
};

// Null if the thread has no usable context.
Context* CurrentContext();
// Null unless it has been current in some recorded call.
Context* KnownContext(CUcontext handle);
// Handles are reused, so what is destroyed must be forgotten.
void ForgetContext(const Context& context);

// Null if the handle is invalid. `per_thread` says which default stream a null handle means.
Stream* FindStream(CUstream handle, bool per_thread = false);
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

// While any stream is being captured into a graph, many harmless calls would break the capture.
bool AnyCaptureIsOpen();
void CountCaptures(int change);
bool IsCapturing(const Stream* stream);

}  // namespace gpurewind::preload
