// One driver call on its way through the recorder: its entry is committed before the driver sees
// it, and its result afterwards, so a call that never returns is in the trace.
#pragma once

#include <tuple>

#include "recorder/preload/driver/streams.h"
#include "recorder/preload/hook.h"
#include "recorder/preload/recording.h"

namespace gpurewind::preload {

using schema::CallFlag;
using schema::CallKind;

class DriverCall {
 public:
  DriverCall(Thread& thread, const BoundCall<CUresult>& real) : thread_(thread), real_(real) {}

  // These describe the call, and come before Begin.
  DriverCall& On(CUstream handle);
  DriverCall& OnDevice(int16_t device) {
    entry_.mutate_device(device);
    return *this;
  }
  DriverCall& Flag(CallFlag flag) {
    entry_.mutate_flags(entry_.flags() | Bit(flag));
    return *this;
  }
  DriverCall& Object(const void* handle) {
    entry_.mutate_object(Word(handle));
    return *this;
  }
  DriverCall& Work(uint32_t label, int64_t bytes) {
    entry_.mutate_label(label);
    entry_.mutate_bytes(bytes);
    return *this;
  }

  // Commits the entry. A handler that has more to record calls Begin, Forward and End itself.
  void Begin(CallKind kind);
  CUresult Forward() const { return real_(); }
  CUresult End(CUresult status);

  CUresult Run(CallKind kind = CallKind::Other) {
    Begin(kind);
    return End(Forward());
  }

  // Run, for a call that puts an operation on its stream.
  CUresult Issue(CallKind kind);

  Thread& thread() const { return thread_; }
  Stream* stream() const { return stream_; }
  // The stream's context, or else the current one. Null if there is none.
  Context* context() const { return stream_ != nullptr ? stream_->context : CurrentContext(); }
  const char* name() const { return real_.hook().name; }
  const void* caller() const { return real_.caller(); }
  Time start() const { return entry_.time(); }
  uint32_t stack() const { return entry_.stack(); }
  bool is_captured() const { return Has(entry_.flags(), CallFlag::Captured); }

 private:
  Thread& thread_;
  const BoundCall<CUresult>& real_;
  Stream* stream_ = nullptr;
  schema::CallEntry entry_{0, 0, kUnknownSize, 0, 0, 0, kNoIndex, kNoDevice, CallKind::Other, 0};
  uint64_t sequence_ = 0;
};

template <typename... Values>
auto LastOf(Values... values) {
  return std::get<sizeof...(Values) - 1>(std::tuple(values...));
}

struct DriverLayer {
  static constexpr CUresult kMissing = CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND;

  static bool IsOwner(std::string_view file_name) {
    return file_name.starts_with("libcuda.so") || file_name.starts_with("libcupti.") ||
           file_name.starts_with("libnvidia-");
  }

  template <typename Handler, typename Function, typename... Arguments>
  [[gnu::always_inline]] static CUresult Run(const Hook& hook, Function real, const void* caller,
                                             Arguments... arguments) {
    Thread* thread = this_thread.in_driver ? nullptr : RecordedThread();
    if (thread == nullptr) return real(arguments...);
    const auto forward = [&] { return real(arguments...); };
    const BoundCall<CUresult> bound(hook, reinterpret_cast<void*>(real), caller, forward);
    DriverCall call(*thread, bound);
    thread->in_driver = true;
    const CUresult status = Handler::Run(call, arguments...);
    thread->in_driver = false;
    return status;
  }
};

}  // namespace gpurewind::preload
