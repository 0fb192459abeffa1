#include "recorder/preload/cupti/device_times.h"

#include <semaphore.h>

#include <cerrno>

#include "base/lists/cupti_facts.h"
#include "base/units.h"
#include "recorder/preload/cupti/callbacks.h"
#include "recorder/preload/cupti/losses.h"
#include "recorder/preload/cupti/own_threads.h"
#include "recorder/preload/cupti/trust.h"
#include "recorder/preload/driver/streams.h"
#include "recorder/preload/hook.h"
#include "recorder/supported.h"

namespace gpurewind::recorder::preload {
namespace {

constexpr Time kFlushEvery = 100 * kMillisecond;
// A stuck CUPTI holds the job no longer than this.
constexpr Time kMaxWait = 5000 * kMillisecond;

// Plain KERNEL records would make the GPU run one kernel at a time.
constexpr CUpti_ActivityKind kActivityKinds[] = {
    CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMSET};
// Copies between devices, which not every system has.
constexpr CUpti_ActivityKind kOptionalKind = CUPTI_ACTIVITY_KIND_MEMCPY2;

// A setting that the job's own profiler must find as it was.
template <typename Value, CUpti_ActivityAttribute kAttribute>
class Attribute {
 public:
  void Set(Value value) {
    size_t size = sizeof value;
    is_set_ = cupti.ActivityGetAttribute(kAttribute, &size, &before_) == CUPTI_SUCCESS &&
              cupti.ActivitySetAttribute(kAttribute, &size, &value) == CUPTI_SUCCESS;
  }
  void Restore() {
    size_t size = sizeof before_;
    if (std::exchange(is_set_, false)) cupti.ActivitySetAttribute(kAttribute, &size, &before_);
  }

 private:
  Value before_;
  bool is_set_;
};

enum class State { kIdle, kStarting, kRunning, kStopping, kOff };

struct Tracer {
  std::atomic<State> state;
  std::atomic<Time> changing_since;
  std::atomic<Time> busy_since;  // 0 unless the flushing thread may be in CUPTI
  std::atomic<bool> is_exiting;
  std::atomic<bool> has_traced;
  uint32_t version;
  CUpti_SubscriberHandle subscriber;
  Attribute<size_t, CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT> buffer_limit;
  Attribute<uint8_t, CUPTI_ACTIVITY_ATTR_MEM_ALLOCATION_TYPE_HOST_PINNED> buffers_on_host;
  sem_t wake;
};

PER_PROCESS Tracer tracer{};

bool IsAuto() { return GetSettings().layers.device_times == DeviceTimes::kAuto; }

void Nap(Time duration) {
  const timespec time = {0, duration};
  nanosleep(&time, nullptr);
}

void SleepUnlessWoken(Time duration) {
  const Time deadline = schema::ReadClock(CLOCK_REALTIME) + duration;
  const timespec until{deadline / 1'000'000'000, deadline % 1'000'000'000};
  while (sem_timedwait(&tracer.wake, &until) != 0 && errno == EINTR) {
  }
}

// Through the thread's ring, as the log of definitions is not made for ten changes a second.
class WhileInCupti {
 public:
  explicit WhileInCupti(const char* fact) : fact_(fact) { Write(kUnderWay); }
  ~WhileInCupti() { Write("no"); }
  WhileInCupti(const WhileInCupti&) = delete;
  WhileInCupti& operator=(const WhileInCupti&) = delete;

 private:
  void Write(const char* value) const {
    Thread* thread = RecordedThread();
    if (thread != nullptr && thread->ring.has_ring()) {
      thread->Write(schema::Fact(StaticText(fact_), StaticText(value)));
    }
  }

  const char* fact_;
};

void Detach() {
  for (const CUpti_ActivityKind kind : kActivityKinds) cupti.ActivityDisable(kind);
  cupti.ActivityDisable(kOptionalKind);
  FlushActivities(true);
  cupti.Unsubscribe(tracer.subscriber);
  tracer.buffer_limit.Restore();
  tracer.buffers_on_host.Restore();
}

bool BeginStopping() {
  State running = State::kRunning;
  if (tracer.state == running) tracer.changing_since = Now();
  return tracer.state.compare_exchange_strong(running, State::kStopping);
}

// Gives the reason why `auto` would stop now, or null.
const char* FlushAndCheck(HeldBackRecords& held_back) {
  const WhileInCupti mark(kFlushingCuptiFact);
  const int64_t records = cupti_counts.records;
  const Time cpu_time = schema::ReadClock(CLOCK_THREAD_CPUTIME_ID);
  FlushActivities(held_back.ShouldForce());
  if (const char* trouble = cupti_counts.trouble) return trouble;
  const Time first = cupti_counts.first_delivery;
  return SpentBudget({.records = cupti_counts.records,
                      .since_first_record = first != 0 ? Now() - first : 0,
                      .records_flushed = cupti_counts.records - records,
                      .flush_cpu_time = schema::ReadClock(CLOCK_THREAD_CPUTIME_ID) - cpu_time});
}

void FlushUntilStopped() {
  CuptiLosses losses;
  HeldBackRecords held_back;
  while (tracer.state != State::kStopping && !OnlyOwnThreadsAreLeft()) {
    tracer.busy_since = 0;
    SleepUnlessWoken(kFlushEvery);
    // A capture either is seen here, or sees this and waits.
    tracer.busy_since = Now();
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (tracer.state != State::kRunning || AnyCaptureIsOpen()) continue;
    const char* reason = FlushAndCheck(held_back);
    if (reason != nullptr && IsAuto() && BeginStopping()) {
      WriteGap(GapKind::NoDeviceTimes, reason, Now());
    }
    losses.Report(false);
  }
  if (const WhileInCupti mark(kFlushingCuptiFact);
      tracer.state == State::kStopping && !tracer.is_exiting) {
    Detach();
  } else {
    FlushActivities(true);
  }
  losses.Report(true);
  tracer.busy_since = 0;
  tracer.state = State::kOff;
}

void* RunOwnThread(void* /*unused*/) {
  pthread_setname_np(pthread_self(), kRecorderThreadName);
  // Whatever CUPTI asks of the driver on this thread must not break a capture on another.
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  Driver().ThreadExchangeStreamCaptureMode(&mode);
  FlushUntilStopped();
  // CUPTI's threads outlive its use. This is what glibc does when the last thread ends.
  while (!OnlyOwnThreadsAreLeft()) Nap(5 * kFlushEvery);
  std::exit(0);
}

// Another thread may be half way through taking CUPTI, or through giving it up.
void WaitUntilSettled() {
  const auto is_changing = [](State state) {
    return state == State::kStarting || state == State::kStopping;
  };
  while (is_changing(tracer.state) && Now() - tracer.changing_since < kMaxWait) {
    Nap(kMillisecond / 4);
  }
}

// The flushing thread does the work, so that a stuck CUPTI cannot hold the job for long.
bool Stop() {
  const bool is_first = IsRecordingProcess() && BeginStopping();
  if (is_first) sem_post(&tracer.wake);
  if (IsRecordingProcess()) WaitUntilSettled();
  return is_first;
}

class Message {
 public:
  const char* Of(const char* words, unsigned number) {
    std::snprintf(text_, sizeof text_, "%s%u", words, number);
    return text_;
  }

 private:
  char text_[80];
};

// This and the next two give the reason for a failure, or null.
const char* Subscribe(Message& message) {
  if (const char* failure = LoadCupti(!IsAuto())) return failure;
  cupti.GetVersion(&tracer.version);
  WriteFact(kCuptiVersionFact, message.Of("", tracer.version));
  WriteFact(kCuptiPathFact, Locate(reinterpret_cast<void*>(cupti.GetVersion)).dli_fname);
  if (!CanReadCupti(tracer.version)) return message.Of("unknown CUPTI version ", tracer.version);
  if (IsAuto() && CuptiCrashes(tracer.version)) {
    return "CUPTI 13.0 is known to crash before Update 1, and was left alone";
  }
  const CUptiResult status = SubscribeToDriverCalls(tracer.subscriber);
  if (status == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) return "another tool uses CUPTI";
  return status != CUPTI_SUCCESS ? message.Of("cuptiSubscribe failed with error ", status)
                                 : nullptr;
}

const char* StartTracing(Message& message) {
  // On the host, the buffers take none of the job's device memory, and can be read after a fault.
  tracer.buffers_on_host.Set(1);
  if (IsAuto()) tracer.buffer_limit.Set(kMaxCuptiBuffers);
  CUptiResult status = EnableDriverCallbacks(tracer.subscriber);
  if (status == CUPTI_SUCCESS) status = RegisterBufferCallbacks();
  for (const CUpti_ActivityKind kind : kActivityKinds) {
    if (status == CUPTI_SUCCESS) status = cupti.ActivityEnable(kind);
  }
  if (status == CUPTI_SUCCESS) cupti.ActivityEnable(kOptionalKind);
  sem_init(&tracer.wake, 0, 0);
  if (pthread_t thread{};
      status == CUPTI_SUCCESS && pthread_create(&thread, nullptr, RunOwnThread, nullptr) == 0) {
    pthread_detach(thread);
    return nullptr;
  }
  Detach();
  return message.Of("CUPTI could not be set up: error ", status);
}

const char* Attach(Message& message) {
  if (GetSettings().layers.device_times == DeviceTimes::kOff) return "CUPTI was turned off";
  if (std::getenv("CUDA_INJECTION64_PATH") != nullptr) {
    return "another tool, such as Nsight, is attached";
  }
  if (IsAuto() && std::getenv("KINETO_USE_DAEMON") != nullptr) {
    return "CUPTI is left to the profiler that KINETO_USE_DAEMON starts";
  }
  const WhileInCupti mark(kAttachingCuptiFact);
  const StartingOwnThreads starting;
  const char* failure = Subscribe(message);
  if (failure == nullptr) return StartTracing(message);
  UnloadCupti();
  return failure;
}

CUptiResult GiveWay(const auto& call, auto... arguments) {
  // CUPTI may call its own exports while it is being set up.
  if (this_thread.in_driver) return call.real(arguments...);
  State idle = State::kIdle;
  tracer.state.compare_exchange_strong(idle, State::kOff);
  const Time asked = Now();
  WaitUntilSettled();
  Stop();
  // A profiler's session is then CUPTI's second, in which some releases lose events.
  if (IsRecordingProcess() && tracer.has_traced.exchange(false)) {
    WriteGap(GapKind::NoDeviceTimes,
             "the job's own profiler uses CUPTI; if its profile lacks GPU events, record with "
             "--device-times off",
             asked);
  }
  return call.real(arguments...);
}

struct CuptiLayer : PlainLayer {
  static constexpr CUptiResult kMissing = CUPTI_ERROR_NOT_INITIALIZED;
  static bool IsOwner(std::string_view file_name) { return file_name.starts_with("libcupti."); }
};

// XLA gives up its graphs under its own profiler, for fear of CUPTI corrupting memory.
bool IsXla(const void* caller) {
  const char* path = Locate(caller).dli_fname;
  const char* name = std::strrchr(path, '/');
  return name != nullptr &&
         (strcasestr(name, "xla") != nullptr || std::strstr(name, "tensorflow") != nullptr);
}

}  // namespace

void StartDeviceTimes() {
  tracer.changing_since = Now();
  State idle = State::kIdle;
  if (!tracer.state.compare_exchange_strong(idle, State::kStarting)) {
    WriteGap(GapKind::NoDeviceTimes, "the job's own profiler uses CUPTI", Now());
    return;
  }
  Message message;
  const char* failure = Attach(message);
  tracer.has_traced = failure == nullptr;
  tracer.state = failure == nullptr ? State::kRunning : State::kOff;
  if (failure != nullptr) return WriteGap(GapKind::NoDeviceTimes, failure, Now());
  // Registered after CUPTI's own handlers, and so run before them. It waits for no kernel.
  std::atexit(StopDeviceTimesAtExit);
}

void StopDeviceTimesAtExit() {
  if (IsRecordingProcess() && tracer.state == State::kRunning) tracer.is_exiting = true;
  Stop();
}

void StopDeviceTimesForGraph(const void* caller) {
  if (tracer.state == State::kOff || !IsAuto()) return;
  const char* reason = nullptr;
  if (CuptiHangsWithGraphs(tracer.version)) {
    reason = "CUPTI was stopped at the first graph: before CUDA 12.6, the two can hang";
  } else if (IsXla(caller)) {
    reason = "CUPTI was stopped at XLA's first graph: the two are not safe together";
  } else {
    return;
  }
  if (AnyCaptureIsOpen()) {
    cupti_counts.NoteTrouble(reason);
  } else if (Stop()) {
    WriteGap(GapKind::NoDeviceTimes, reason, tracer.changing_since);
  }
}

void AwaitIdleCupti() {
  const auto is_busy = [] {
    const Time since = tracer.state == State::kStopping ? tracer.changing_since : tracer.busy_since;
    return since != 0 && Now() - since < kMaxWait;
  };
  while (is_busy()) Nap(kMillisecond / 10);
}

// A profiler's first call is one of these.
#define GIVE_WAY_ON(symbol) GPUREWIND_HOOK(symbol, decltype(&::symbol), CuptiLayer, GiveWay)
GIVE_WAY_ON(cuptiSubscribe)
GIVE_WAY_ON(cuptiSubscribe_v2)
GIVE_WAY_ON(cuptiActivityRegisterCallbacks)
GIVE_WAY_ON(cuptiActivityRegisterTimestampCallback)
GIVE_WAY_ON(cuptiActivitySetAttribute)
GIVE_WAY_ON(cuptiActivityEnable)
GIVE_WAY_ON(cuptiFinalize)

}  // namespace gpurewind::recorder::preload
