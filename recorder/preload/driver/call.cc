#include "recorder/preload/driver/call.h"

#include "recorder/preload/call_sites.h"
#include "recorder/preload/driver/pacing.h"
#include "recorder/preload/driver/progress.h"

namespace gpurewind::preload {

DriverCall& DriverCall::On(CUstream handle) {
  stream_ = FindStream(handle, real_.hook().per_thread);
  if (stream_ == nullptr) return *this;
  entry_.mutate_stream(stream_->index);
  if (IsCapturing(stream_)) Flag(CallFlag::Captured);
  return OnDevice(stream_->context->device);
}

void DriverCall::Begin(CallKind kind) {
  if (entry_.device() == kNoDevice) OnDevice(DeviceOf(CurrentContext()));
  const bool is_poll = kind == CallKind::EventQuery || kind == CallKind::StreamQuery;
  if (!is_poll) entry_.mutate_stack(CallSite(thread_));
  entry_.mutate_kind(kind);
  if (thread_.call_name != name() || thread_.call_text == 0) {
    thread_.call_name = name();
    thread_.call_text = StaticText(name());
  }
  entry_.mutate_name(thread_.call_text);
  entry_.mutate_time(QuickNow());
  sequence_ = thread_.Write(entry_);
  thread_.correlation = 0;
}

CUresult DriverCall::End(CUresult status) {
  thread_.Write(schema::CallResult(QuickNow(), sequence_, status, thread_.correlation));
  return status;
}

[[gnu::flatten]] CUresult DriverCall::Issue(CallKind kind) {
  if (stream_ == nullptr || is_captured()) return Run(kind);
  const bool is_paced = IsPaced();
  if (is_paced && !thread_.in_collective) WaitForRoom(thread_, stream_->context->device, false);
  Begin(kind);

  // A collective may wait for its peers for ever, so the stream reports on both sides of it.
  const bool is_collective = thread_.in_collective && kind == CallKind::Kernel;
  // Threads that share a stream may miss a count, which only moves a marker.
  const uint32_t unmarked = stream_->unmarked_operations.load(std::memory_order_relaxed);
  stream_->unmarked_operations.store(unmarked + 1, std::memory_order_relaxed);
  // Within the call, so that time lost to a full queue is not taken for the job's own.
  if (unmarked >= kOperationsPerMarker || (is_collective && unmarked > 0)) MarkProgress(*stream_);
  const CUresult status = End(Forward());
  if (is_paced && status == CUDA_SUCCESS) NoteLaunched(*stream_, is_collective);
  if (is_collective && status == CUDA_SUCCESS) MarkProgress(*stream_);
  return status;
}

}  // namespace gpurewind::preload
