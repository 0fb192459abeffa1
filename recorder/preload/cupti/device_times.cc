#include "recorder/preload/cupti/device_times.h"

#include <cupti_callbacks.h>
#include <cupti_driver_cbid.h>
#include <cupti_version.h>
#include <semaphore.h>

#include <cerrno>
#include <csignal>

#include "recorder/preload/cupti/activity.h"
#include "recorder/preload/cupti/library.h"
#include "recorder/preload/driver/copies.h"

namespace gpurewind::preload {
namespace {

constexpr Time kMillisecond = 1'000'000;
// Records that are still in a buffer die with the process, so buffers are small and flushed often.
constexpr size_t kBufferSize = 32 << 10;
constexpr Time kFlushEvery = 100 * kMillisecond;
constexpr Time kStalledAfter = 3000 * kMillisecond;
constexpr Time kLongestPatience = 60'000 * kMillisecond;
constexpr Time kLongestStop = 5000 * kMillisecond;
constexpr Time kLargestClockDrift = 20'000;

// Plain KERNEL records would make the GPU run one kernel at a time.
constexpr CUpti_ActivityKind kActivityKinds[] = {
    CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET};
// Copies between devices, which not every system has.
constexpr CUpti_ActivityKind kOptionalKind = CUPTI_ACTIVITY_KIND_MEMCPY2;

#define GPUREWIND_CUPTI_CALLS(CALL)  \
  CALL(ActivityDisable)              \
  CALL(ActivityEnable)               \
  CALL(ActivityFlushAll)             \
  CALL(ActivityGetNextRecord)        \
  CALL(ActivityGetNumDroppedRecords) \
  CALL(ActivityRegisterCallbacks)    \
  CALL(EnableCallback)               \
  CALL(EnableDomain)                 \
  CALL(GetCallbackName)              \
  CALL(GetTimestamp)                 \
  CALL(GetVersion)                   \
  CALL(Subscribe)                    \
  CALL(Unsubscribe)

struct CuptiApi {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define GPUREWIND_DECLARE(name) decltype(&cupti##name) name;
  GPUREWIND_CUPTI_CALLS(GPUREWIND_DECLARE)
#undef GPUREWIND_DECLARE
};

enum class State { kIdle, kStarting, kRunning, kStopping, kOff };

struct Tracer {
  std::atomic<State> state;
  std::atomic<Time> changing_since;
  CuptiApi api;
  CUpti_SubscriberHandle subscriber;
  sem_t asked_to_stop;
  sem_t has_stopped;
  std::atomic<bool> is_giving_way;
  std::atomic<Time> clock_offset;  // from CUPTI's clock to ours
  std::atomic<Time> last_delivery;
  std::atomic<bool> has_new_work;
  std::atomic<bool> has_lost_times;
  std::atomic<int64_t> missed_calls;
  std::atomic<int64_t> dropped_records;
};

PER_PROCESS Tracer tracer{};

constexpr char kProfilerReason[] = "the job's own profiler uses CUPTI";

bool IssuesWork(std::string_view function) {
  return function.starts_with("cuLaunch") || function.starts_with("cuMemcpy") ||
         function.starts_with("cuMemset") || function.starts_with("cuGraphLaunch");
}

bool IsAudited(std::string_view function) {
  return IssuesWork(function) || function.starts_with("cuMemAlloc") ||
         function.starts_with("cuMemFree") || function == "cuMemCreate";
}

void OnDriverCall(void* /*user*/, CUpti_CallbackDomain domain, CUpti_CallbackId /*id*/,
                  const void* details) {
  const auto& call = *static_cast<const CUpti_CallbackData*>(details);
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API || call.callbackSite != CUPTI_API_ENTER ||
      call.functionName == nullptr) {
    return;
  }
  if (IssuesWork(call.functionName)) {
    if (this_thread.in_driver) this_thread.correlation = call.correlationId;
    if (!tracer.has_new_work.load(std::memory_order_relaxed)) tracer.has_new_work = true;
  }
  if (!this_thread.in_driver && IsAudited(call.functionName)) ++tracer.missed_calls;
}

void GiveBuffer(uint8_t** buffer, size_t* size, size_t* most_records) {
  *buffer = static_cast<uint8_t*>(std::malloc(kBufferSize));
  *size = *buffer != nullptr ? kBufferSize : 0;
  *most_records = 0;
}

Place PlaceOfKind(uint8_t kind) {
  if (kind == CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE) return Place::kPageable;
  return kind == CUPTI_ACTIVITY_MEMORY_KIND_PINNED ? Place::kPinned : Place::kDevice;
}

uint32_t NameOf(const DeviceActivity& activity) {
  if (activity.kind == schema::OperationKind::Copy) {
    return StaticText(CopyName(PlaceOfKind(activity.destination), PlaceOfKind(activity.source)));
  }
  if (activity.kind == schema::OperationKind::Memset) return StaticText("Memset");
  return activity.kernel_name != nullptr ? Text(activity.kernel_name) : 0;
}

void TakeBuffer(CUcontext context, uint32_t stream, uint8_t* buffer, size_t /*size*/, size_t used) {
  // A forked child inherits CUPTI's buffers and this callback, but the records are its parent's.
  if (tracer.api.ActivityGetNextRecord == nullptr) return std::free(buffer);
  Thread* thread = used > 0 ? RecordedThread() : nullptr;
  const Time offset = tracer.clock_offset;
  const auto our_time = [&](uint64_t time) {
    return time != 0 ? static_cast<Time>(time) + offset : 0;
  };
  CUpti_Activity* record = nullptr;
  while (thread != nullptr &&
         tracer.api.ActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS) {
    const std::optional<DeviceActivity> activity = ReadActivity(*record);
    if (!activity) continue;
    if (activity->end == 0) tracer.has_lost_times = true;
    thread->Write(schema::Activity(
        our_time(activity->start), our_time(activity->end), activity->bytes, activity->stream,
        activity->correlation, NameOf(*activity), kNoIndex, static_cast<int16_t>(activity->device),
        activity->kind, schema::Timing::Measured));
  }
  std::free(buffer);
  if (used > 0) tracer.last_delivery = Now();
  if (size_t dropped = 0;
      tracer.api.ActivityGetNumDroppedRecords(context, stream, &dropped) == CUPTI_SUCCESS) {
    tracer.dropped_records += static_cast<int64_t>(dropped);
  }
}

// CUPTI keeps its own clock, because giving it ours would corrupt a later profiler's times.
void CalibrateClock() {
  Time offset = tracer.clock_offset;
  Time uncertainty = kNever;
  for (int attempt = 0; attempt < 4; ++attempt) {
    uint64_t theirs = 0;
    const Time before = Now();
    if (tracer.api.GetTimestamp(&theirs) != CUPTI_SUCCESS) return;
    const Time took = Now() - before;
    if (took >= uncertainty) continue;
    uncertainty = took;
    offset = before + took / 2 - static_cast<Time>(theirs);
  }
  // Following mere jitter would make neighbouring operations overlap.
  if (tracer.clock_offset == 0 ||
      std::abs(offset - tracer.clock_offset) > kLargestClockDrift + uncertainty) {
    tracer.clock_offset = offset;
  }
}

// Turns a growing count into Gaps, ever more rarely, so that a lasting loss does not fill the
// trace.
class LossReporter {
 public:
  LossReporter(std::atomic<int64_t>& count, GapKind kind, const char* reason)
      : count_(count), kind_(kind), reason_(reason) {}

  void Report(bool is_last) {
    const Time now = Now();
    if (count_ > 0 && !is_last && now - since_ < interval_) return;
    if (const int64_t count = count_.exchange(0); count > 0) {
      WriteGap(kind_, reason_, since_, now, count);
      interval_ = std::min(interval_ * 2, 60'000 * kMillisecond);
    }
    since_ = now;
  }

 private:
  std::atomic<int64_t>& count_;
  GapKind kind_;
  const char* reason_;
  Time since_ = Now();
  Time interval_ = kFlushEvery / 2;
};

// An unfinished kernel holds back the finished ones in its buffer. Forcing a flush releases them,
// and gives up the times of all that is unfinished, so it is kept for when nothing moves.
class StallDetector {
 public:
  bool ShouldForce() {
    const Time now = Now();
    if (tracer.has_new_work.exchange(false)) work_since_ = std::min(work_since_, now);
    // A job whose kernels are merely long must not lose their times again and again.
    if (tracer.has_lost_times.exchange(false))
      patience_ = std::min(patience_ * 2, kLongestPatience);
    const std::atomic<Time>* words = ProgressWords();
    const Time progress = *std::max_element(words, words + schema::kProgressWords);
    if (std::exchange(progress_, progress) != progress) moved_ = now;

    if (now - std::max({work_since_, moved_, tracer.last_delivery.load()}) <= patience_)
      return false;
    work_since_ = kNever;
    return true;
  }

 private:
  Time work_since_ = kNever;
  Time progress_ = 0;
  Time moved_ = 0;
  Time patience_ = kStalledAfter;
};

bool WaitFor(sem_t& semaphore, Time duration) {
  const Time deadline = schema::ReadClock(CLOCK_REALTIME) + duration;
  const timespec until{deadline / 1'000'000'000, deadline % 1'000'000'000};
  while (sem_timedwait(&semaphore, &until) != 0) {
    if (errno != EINTR) return false;
  }
  return true;
}

void Detach() {
  for (const CUpti_ActivityKind kind : kActivityKinds) tracer.api.ActivityDisable(kind);
  tracer.api.ActivityDisable(kOptionalKind);
  tracer.api.ActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  tracer.api.Unsubscribe(tracer.subscriber);
}

void* Flush(void* /*unused*/) {
  pthread_setname_np(pthread_self(), "gpurewind");
  // Whatever CUPTI asks of the driver on this thread must not break a capture on another.
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  Driver().ThreadExchangeStreamCaptureMode(&mode);
  LossReporter losses[] = {
      {tracer.missed_calls, GapKind::MissedCalls, "CUPTI saw driver calls that the hooks did not"},
      {tracer.dropped_records, GapKind::DroppedActivities, "CUPTI ran out of buffer space"}};
  StallDetector stall;
  while (!WaitFor(tracer.asked_to_stop, kFlushEvery)) {
    CalibrateClock();
    tracer.api.ActivityFlushAll(0);
    if (!AnyCaptureIsOpen() && stall.ShouldForce())
      tracer.api.ActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    for (LossReporter& loss : losses) loss.Report(false);
  }
  tracer.api.ActivityFlushAll(0);
  if (tracer.is_giving_way) {
    Detach();
  } else {
    tracer.api.ActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  }
  for (LossReporter& loss : losses) loss.Report(true);
  tracer.state = State::kOff;
  sem_post(&tracer.has_stopped);
  return nullptr;
}

// The flushing thread does the work, so that a stuck CUPTI cannot hold the job for long.
bool Stop(bool give_way) {
  State running = State::kRunning;
  if (tracer.state == running) tracer.changing_since = Now();
  if (!IsRecordingProcess() || !tracer.state.compare_exchange_strong(running, State::kStopping)) {
    return false;
  }
  tracer.is_giving_way = give_way;
  sem_post(&tracer.asked_to_stop);
  WaitFor(tracer.has_stopped, kLongestStop);
  return true;
}

bool StartFlushing() {
  sem_init(&tracer.asked_to_stop, 0, 0);
  sem_init(&tracer.has_stopped, 0, 0);
  // The job's signals must reach the job's own threads.
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  pthread_t thread{};
  const bool started = pthread_create(&thread, nullptr, Flush, nullptr) == 0;
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  if (started) pthread_detach(thread);
  return started;
}

// Goes by name, and past the end of our header's list, to audit functions newer than this program.
CUptiResult EnableCallbacks() {
  const CuptiApi& api = tracer.api;
  bool any = false;
  for (uint32_t id = 1; id < 2 * CUPTI_DRIVER_TRACE_CBID_SIZE; ++id) {
    const char* name = nullptr;
    if (api.GetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, id, &name) == CUPTI_SUCCESS &&
        name != nullptr && IsAudited(name)) {
      any |=
          api.EnableCallback(1, tracer.subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id) == CUPTI_SUCCESS;
    }
  }
  return any ? CUPTI_SUCCESS : api.EnableDomain(1, tracer.subscriber, CUPTI_CB_DOMAIN_DRIVER_API);
}

// Gives the reason for a failure, or null.
const char* Attach(std::span<char> message) {
  if (GetSettings().layers.device_times == DeviceTimes::kOff)
    return "turned off with --no-device-times";
  if (std::getenv("CUDA_INJECTION64_PATH") != nullptr)
    return "another tool, such as Nsight, is attached";
  void* library = LoadCupti();
  if (library == nullptr) return "libcupti was not found";
  CuptiApi& api = tracer.api;
#define GPUREWIND_FIND(name) \
  if (!FindSymbol(library, "cupti" #name, api.name)) return "libcupti lacks cupti" #name;
  GPUREWIND_CUPTI_CALLS(GPUREWIND_FIND)
#undef GPUREWIND_FIND

  const auto describe = [&](const char* problem, unsigned number) {
    std::snprintf(message.data(), message.size(), "%s %u", problem, number);
    return message.data();
  };
  uint32_t version = 0;
  api.GetVersion(&version);
  if (!CanReadActivitiesOf(version)) return describe("unknown CUPTI version", version);
  CUptiResult status = api.Subscribe(&tracer.subscriber, OnDriverCall, nullptr);
  if (status == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) return "another tool uses CUPTI";
  if (status != CUPTI_SUCCESS) return describe("cuptiSubscribe failed with error", status);

  CalibrateClock();
  status = EnableCallbacks();
  if (status == CUPTI_SUCCESS) status = api.ActivityRegisterCallbacks(GiveBuffer, TakeBuffer);
  for (const CUpti_ActivityKind kind : kActivityKinds) {
    if (status == CUPTI_SUCCESS) status = api.ActivityEnable(kind);
  }
  if (status == CUPTI_SUCCESS) api.ActivityEnable(kOptionalKind);
  if (status == CUPTI_SUCCESS && StartFlushing()) return nullptr;
  Detach();
  return describe("CUPTI could not be set up: error", status);
}

// Another thread may be half way through taking CUPTI, or through giving it up.
void WaitUntilSettled() {
  constexpr timespec kNap = {0, kMillisecond};
  const auto is_changing = [](State state) {
    return state == State::kStarting || state == State::kStopping;
  };
  while (!this_thread.in_driver && is_changing(tracer.state) &&
         Now() - tracer.changing_since < kLongestStop) {
    nanosleep(&kNap, nullptr);
  }
}

CUptiResult GiveWay(const auto& call, auto... arguments) {
  State idle = State::kIdle;
  tracer.state.compare_exchange_strong(idle, State::kOff);
  const Time asked = Now();
  WaitUntilSettled();
  if (Stop(true)) WriteGap(GapKind::NoDeviceTimes, kProfilerReason, asked);
  WaitUntilSettled();
  return call.real(arguments...);
}

struct CuptiLayer : PlainLayer {
  static constexpr CUptiResult kMissing = CUPTI_ERROR_NOT_INITIALIZED;
  static bool IsOwner(std::string_view file_name) { return file_name.starts_with("libcupti."); }
};

}  // namespace

void StartDeviceTimes() {
  tracer.changing_since = Now();
  State idle = State::kIdle;
  if (!tracer.state.compare_exchange_strong(idle, State::kStarting)) {
    WriteGap(GapKind::NoDeviceTimes, kProfilerReason, Now());
    return;
  }
  char message[80];
  const char* failure = Attach(message);
  tracer.state = failure == nullptr ? State::kRunning : State::kOff;
  if (failure != nullptr) {
    WriteGap(GapKind::NoDeviceTimes, failure, Now());
  } else {
    // Registered after CUPTI's own handlers, and so run before them. It waits for no kernel.
    std::atexit([] { Stop(false); });
  }
}

// A profiler's first call is one of these.
#define GIVE_WAY_ON(symbol) GPUREWIND_HOOK(symbol, decltype(&::symbol), CuptiLayer, GiveWay)
GIVE_WAY_ON(cuptiSubscribe)
GIVE_WAY_ON(cuptiSubscribe_v2)
GIVE_WAY_ON(cuptiActivityRegisterCallbacks)
GIVE_WAY_ON(cuptiActivityRegisterTimestampCallback)
GIVE_WAY_ON(cuptiActivityEnable)
GIVE_WAY_ON(cuptiFinalize)

}  // namespace gpurewind::preload
