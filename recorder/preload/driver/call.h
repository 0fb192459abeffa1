// One driver call on its way through the recorder: its entry is committed before the driver sees
// it, and its result afterwards, so a call that never returns is in the trace.
#pragma once

#include <tuple>

#include "recorder/preload/driver/pacing.h"
#include "recorder/preload/driver/progress.h"
#include "recorder/preload/driver/streams.h"
#include "recorder/preload/hook.h"
#include "recorder/preload/recording.h"
#include "recorder/preload/torch/scopes.h"

namespace gpurewind::recorder::preload {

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
  // For a call before which the driver would refuse to name the current context.
  DriverCall& WithoutContext() {
    has_context_ = false;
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

  // Forward, for a call that is recorded only if it returns the error of an earlier launch.
  CUresult RunQuietly() const { return RecordIfFault(name(), Forward()); }

  CUresult Run(CallKind kind = CallKind::Other) {
    Begin(kind);
    return End(Forward());
  }

  // Run, for a call that puts an operation on its stream.
  CUresult Issue(CallKind kind);

  // A copy that cannot Forward. A call whose own address is never given away can live in registers.
  DriverCall Ended() const {
    DriverCall copy = *this;
    copy.real_.Unbind();
    return copy;
  }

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
  BoundCall<CUresult> real_;
  Stream* stream_ = nullptr;
  schema::CallEntry entry_{0, 0, kUnknownSize, 0, 0, 0, kNoIndex, kNoDevice, CallKind::Other, 0};
  uint64_t sequence_ = 0;
  bool has_context_ = true;
};

inline DriverCall& DriverCall::On(CUstream handle) {
  stream_ = FindStream(handle, real_.hook().per_thread);
  if (stream_ == nullptr) [[unlikely]]
    return *this;
  entry_.mutate_stream(stream_->index);
  if (AnyCaptureIsOpen() && IsCapturing(stream_)) [[unlikely]]
    Flag(CallFlag::Captured);
  return OnDevice(stream_->device);
}

inline void DriverCall::Begin(CallKind kind) {
  if (entry_.device() == kNoDevice && has_context_) [[unlikely]]
    OnDevice(DeviceOf(CurrentContext()));
  const bool is_poll = kind == CallKind::EventQuery || kind == CallKind::StreamQuery;
  if (!is_poll) entry_.mutate_stack(CallScope(thread_));
  entry_.mutate_kind(kind);
  if (thread_.call_name != name() || thread_.call_text == 0) [[unlikely]] {
    thread_.call_name = name();
    thread_.call_text = StaticText(name());
  }
  entry_.mutate_name(thread_.call_text);
  entry_.mutate_time(QuickNow());
  sequence_ = thread_.Write(entry_);
  thread_.correlation = 0;
}

inline CUresult DriverCall::End(CUresult status) {
  thread_.Write(schema::CallResult(QuickNow(), sequence_, status, thread_.correlation));
  return status;
}

inline CUresult DriverCall::Issue(CallKind kind) {
  if (stream_ == nullptr || is_captured()) [[unlikely]]
    return Run(kind);
  const bool is_paced = thread_.is_paced;
  if (is_paced && !thread_.in_collective) [[unlikely]]
    WaitForRoom(thread_, stream_->device, false);
  Begin(kind);

  // A collective may wait for its peers for ever, so the stream reports on both sides of it.
  const bool is_collective = thread_.in_collective && kind == CallKind::Kernel;
  const bool may_mark = !is_collective || MayMarkCollectives();
  // Threads that share a stream may miss a count, which only moves a marker.
  const uint32_t unmarked = stream_->unmarked_operations.load(std::memory_order_relaxed);
  stream_->unmarked_operations.store(unmarked + 1, std::memory_order_relaxed);
  // Within the call, so that time lost to a full queue is not taken for the job's own.
  const bool is_due = CountTowardsEarlyMarker(*stream_) || unmarked >= kOperationsPerMarker ||
                      (is_collective && unmarked > 0);
  if (is_due && may_mark) [[unlikely]]
    MarkProgress(*stream_);
  const CUresult status = End(Forward());
  if (is_paced && status == CUDA_SUCCESS) [[unlikely]]
    NoteLaunched(*stream_, is_collective);
  if (is_collective && may_mark && status == CUDA_SUCCESS) [[unlikely]]
    MarkProgress(*stream_);
  return status;
}

template <typename... Values>
auto LastOf(Values... values) {
  return std::get<sizeof...(Values) - 1>(std::tuple(values...));
}

struct DriverLayer {
  static constexpr CUresult kMissing = CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND;

  // A hot call gets a wrapper with all of its usual path inlined.
  template <typename Function>
  static constexpr bool kIsHot = std::is_same_v<Function, PFN_cuLaunchKernel_v4000> ||
                                 std::is_same_v<Function, PFN_cuLaunchKernelEx_v11060>;

  static bool IsOwner(std::string_view file_name) {
    return file_name.starts_with("libcuda.so") || file_name.starts_with("libcupti.") ||
           file_name.starts_with("libnvidia-");
  }

  template <typename Handler, typename Function, typename... Arguments>
  [[gnu::always_inline]] static CUresult Run(const Hook& hook, Function real, const void* caller,
                                             Arguments... arguments) {
    Thread* thread = this_thread.in_driver ? nullptr : RecordedThread();
    if (thread == nullptr) [[unlikely]]
      return real(arguments...);
    const auto forward = [=] { return real(arguments...); };
    const BoundCall<CUresult> bound(hook, reinterpret_cast<void*>(real), caller, forward);
    DriverCall call(*thread, bound);
    thread->in_driver = true;
    const CUresult status = Handler::Run(call, arguments...);
    thread->in_driver = false;
    if (thread->faulted_own_call != nullptr) [[unlikely]]
      RecordOwnFault(*thread, status);
    return status;
  }
};

}  // namespace gpurewind::recorder::preload
