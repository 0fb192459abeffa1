#include "recorder/preload/driver/streams.h"

#include "recorder/preload/driver/progress.h"

namespace gpurewind::recorder::preload {

PER_PROCESS std::atomic<int> open_captures = 0;

namespace {

using schema::StreamFlag;

PER_PROCESS SharedIndex<Context*> contexts;
PER_PROCESS SharedIndex<Context*> newest_contexts;  // by device ordinal plus one
PER_PROCESS SharedIndex<Stream*> streams;
PER_PROCESS std::atomic<uint32_t> stream_count = 0;
PER_PROCESS std::atomic<uint32_t> thread_count = 0;
// Two threads may meet the same context or stream at once, and must agree on one description.
PER_PROCESS Mutex first_sight;

constinit thread_local uint32_t thread_number = 0;

bool IsDefault(CUstream handle) {
  return handle == nullptr || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
}

int64_t DescribeDevice(CUdevice device) {
  char name[256] = {};
  Driver().DeviceGetName(name, static_cast<int>(sizeof name) - 1, device);

  char uuid_text[48] = {};
  if (CUuuid uuid{}; Driver().DeviceGetUuid(&uuid, device) == CUDA_SUCCESS) {
    char* out = stpcpy(uuid_text, "GPU");
    for (int i = 0; i < 16; ++i) {
      const bool starts_group = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);
      out += std::snprintf(out, 4, starts_group ? "-%02x" : "%02x", uuid.bytes[i] & 0xFF);
    }
  }
  size_t bytes = 0;
  const int64_t total = Driver().DeviceTotalMem(&bytes, device) == CUDA_SUCCESS
                            ? static_cast<int64_t>(bytes)
                            : kUnknownSize;
  Define(schema::DeviceInfo(total, Text(name), Text(uuid_text), static_cast<int16_t>(device)));
  return total;
}

// `handle` must be current.
[[gnu::noinline]] Context* AddContext(CUcontext handle) {
  CUdevice device = 0;
  if (Driver().CtxGetDevice(&device) != CUDA_SUCCESS) return nullptr;
  auto* context = NewForever<Context>();
  if (context == nullptr) return nullptr;
  context->handle = handle;
  context->device = static_cast<int16_t>(device);
  context->total_memory = DescribeDevice(device);
  context->progress_words = MapProgressWords();

  first_sight.lock();
  Context* earlier = contexts.Find(Word(handle));
  if (earlier == nullptr) {
    contexts.Set(Word(handle), context);
    newest_contexts.Set(device + 1, context);
  }
  first_sight.unlock();
  return earlier != nullptr ? earlier : context;
}

[[gnu::noinline]] Context* ContextOfStream(CUstream stream) {
  CUcontext handle = nullptr;
  if (Driver().StreamGetCtx(stream, &handle) != CUDA_SUCCESS) return nullptr;
  if (Context* known = KnownContext(handle)) return known;
  if (Driver().CtxPushCurrent(handle) != CUDA_SUCCESS) return nullptr;
  Context* context = CurrentContext();
  Driver().CtxPopCurrent(&handle);
  return context;
}

schema::StreamInfo Describe(CUstream handle, const Context& context) {
  const bool is_default = IsDefault(handle);
  unsigned long long id = Word(handle);
  unsigned flags = 0;
  int priority = 0;
  if (!is_default) {
    Driver().StreamGetFlags(handle, &flags);
    Driver().StreamGetPriority(handle, &priority);
  }
  // Touching a default stream could break another stream's capture.
  if (!is_default || !AnyCaptureIsOpen()) Driver().StreamGetId(handle, &id);

  uint8_t bits = (flags & CU_STREAM_NON_BLOCKING) == 0 ? Bit(StreamFlag::Blocking) : 0;
  if (handle == CU_STREAM_LEGACY) bits = Bit(StreamFlag::Legacy);
  return {id, kNoIndex, priority, context.device, bits};
}

[[gnu::noinline]] Stream* Add(uint64_t key, CUstream handle, Context* context) {
  if (context == nullptr) return nullptr;
  schema::StreamInfo info = Describe(handle, *context);

  first_sight.lock();
  Stream* stream = streams.Find(key);
  if (Stream* added = stream == nullptr ? NewForever<Stream>() : nullptr) {
    stream = added;
    info.mutate_index(stream_count);
    stream->handle = handle;
    stream->context = context;
    stream->device = context->device;
    stream->index = info.index();
    if (Define(info)) {
      ++stream_count;
      streams.Set(key, stream);
    } else {
      std::free(stream);
      stream = nullptr;
    }
  }
  first_sight.unlock();
  return stream;
}

}  // namespace

Context* SwitchToContext(CUcontext handle) {
  Context* known = KnownContext(handle);
  return this_thread.latest_context = known != nullptr ? known : AddContext(handle);
}

Context* KnownContext(CUcontext handle) { return contexts.Find(Word(handle)); }

void ForgetContext(Context& context) {
  context.has_ended = true;
  streams.ForgetIf([&](const Stream* stream) { return stream->context == &context; });
  contexts.Set(Word(context.handle), nullptr);
  newest_contexts.ForgetIf([&](const Context* newest) { return newest == &context; });
}

Stream* FindOtherStream(CUstream handle) {
  if (handle != CU_STREAM_PER_THREAD) {
    Stream* known = streams.Find(Word(handle));
    return known != nullptr ? known : Add(Word(handle), handle, ContextOfStream(handle));
  }
  if (thread_number == 0) thread_number = ++thread_count;
  Context* context = CurrentContext();
  const uint64_t key = HashOf(context, thread_number) | 1;
  Stream* known = streams.Find(key);
  return known != nullptr ? known : Add(key, handle, context);
}

Stream* AddLegacyStream(Context* context) {
  Stream* stream = Add(Word(context), CU_STREAM_LEGACY, context);
  if (stream != nullptr) context->legacy_stream = stream;
  return stream;
}

Stream* FindStreamOn(int16_t device, CUstream handle) {
  if (!IsDefault(handle) || DeviceOf(CurrentContext()) == device) return FindStream(handle);
  const Context* context = newest_contexts.Find(device + 1);
  if (context == nullptr || Driver().CtxPushCurrent(context->handle) != CUDA_SUCCESS)
    return nullptr;
  Stream* stream = FindStream(handle);
  CUcontext popped = nullptr;
  Driver().CtxPopCurrent(&popped);
  return stream;
}

const Stream* KnownStream(CUstream handle, int16_t device) {
  if (!IsDefault(handle)) return streams.Find(Word(handle));
  const Context* context =
      handle != CU_STREAM_PER_THREAD ? newest_contexts.Find(device + 1) : nullptr;
  const Stream* newest = context != nullptr ? context->legacy_stream.load() : nullptr;
  // An allocator asks at each request, so the driver is spared while there can be no doubt.
  if (newest != nullptr && context == this_thread.latest_context) return newest;
  return DeviceOf(CurrentContext()) == device ? FindStream(handle) : newest;
}

Stream* AddStream(CUstream handle) {
  ForgetStream(handle);
  return FindStream(handle);
}

void ForgetStream(CUstream handle) {
  if (streams.Find(Word(handle)) != nullptr) streams.Set(Word(handle), nullptr);
}

bool IsCapturing(const Stream* stream) {
  if (!AnyCaptureIsOpen() || stream == nullptr || stream->handle == CU_STREAM_LEGACY) return false;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  Driver().StreamIsCapturing(stream->handle, &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace gpurewind::recorder::preload
