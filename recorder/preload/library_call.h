// A call to NCCL or cuDNN: a range around the driver calls that it makes.
#pragma once

#include "recorder/preload/call_sites.h"
#include "recorder/preload/events.h"
#include "recorder/preload/hook.h"
#include "recorder/preload/recording.h"

namespace gpurewind::recorder::preload {

template <typename Status>
class LibraryCall {
 public:
  LibraryCall(Thread& thread, const BoundCall<Status>& real) : thread_(thread), real_(real) {}

  // A handler that has more to record within the range calls Begin, Forward and End itself.
  void Begin() {
    stack_ = CallSite(thread_);
    begin_ = thread_.Write(schema::RangeBegin(Now(), name(), stack_, schema::RangeKind::Library));
  }
  Status Forward() const { return real_(); }
  Status End(Status status) {
    thread_.Write(schema::RangeEnd(Now(), begin_, status));
    return status;
  }

  Status Run() {
    Begin();
    return End(Forward());
  }

  // Another function of the same library, or null.
  template <typename Function>
  Function Sibling(const char* symbol) const {
    void* library = LibraryAt(real_.function());
    return library != nullptr ? reinterpret_cast<Function>(FindSymbol(library, symbol)) : nullptr;
  }

  Thread& thread() const { return thread_; }
  uint32_t name() const { return StaticText(real_.hook().name); }
  uint32_t stack() const { return stack_; }

 private:
  Thread& thread_;
  const BoundCall<Status>& real_;
  uint32_t stack_ = 0;
  uint64_t begin_ = 0;
};

// Both libraries call their own exports, so only the outermost call is recorded.
template <typename Status, bool kIsCollective>
struct LibraryLayer {
  template <typename Handler, typename Function, typename... Arguments>
  static Status Run(const Hook& hook, Function real, const void* caller, Arguments... arguments) {
    const bool is_recorded = GetSettings().layers.library_calls && !this_thread.in_library;
    Thread* thread = is_recorded ? RecordedThread() : nullptr;
    if (thread == nullptr) return real(arguments...);
    const auto forward = [&] { return real(arguments...); };
    const BoundCall<Status> bound(hook, reinterpret_cast<void*>(real), caller, forward);
    LibraryCall<Status> call(*thread, bound);
    // A group's calls all come from one place.
    if (kIsCollective && thread->nccl_groups == 0) {
      NoteHandledException();
      NoteHandledSignal();
    }
    thread->in_library = true;
    thread->in_collective = kIsCollective;
    const Status status = Handler::Run(call, arguments...);
    thread->in_library = false;
    thread->in_collective = false;
    return status;
  }
};

}  // namespace gpurewind::recorder::preload
