#include "recorder/preload/driver/faults.h"

#include "recorder/preload/call_sites.h"
#include "recorder/preload/driver/streams.h"

namespace gpurewind::recorder::preload {
namespace {

PER_PROCESS std::atomic<bool> has_met_fault = false;

}  // namespace

// It asks the driver nothing, since each question would now fail too.
void RecordFault(const char* name, CUresult status) {
  Thread* thread = RecordedThread();
  if (thread == nullptr) return;
  has_met_fault = true;
  const uint32_t stack = CallSite(*thread);
  const uint32_t text = StaticText(name);
  const Time now = Now();
  const uint64_t entry = thread->Write(schema::CallEntry(now, 0, kUnknownSize, text, 0, stack,
                                                         kNoIndex, DeviceOf(thread->latest_context),
                                                         schema::CallKind::Other, 0));
  thread->Write(schema::CallResult(now, entry, status, 0));
}

void NoteOwnFailure(const char* name, CUresult status) {
  if (!IsDeviceFault(status) || has_met_fault) return;
  if (!this_thread.in_driver) return RecordFault(name, status);
  this_thread.faulted_own_call = name;
  this_thread.own_fault = status;
}

void RecordOwnFault(Thread& thread, CUresult jobs_status) {
  const char* name = std::exchange(thread.faulted_own_call, nullptr);
  if (!has_met_fault.exchange(true) && !IsDeviceFault(jobs_status)) {
    RecordFault(name, static_cast<CUresult>(thread.own_fault));
  }
}

}  // namespace gpurewind::recorder::preload
