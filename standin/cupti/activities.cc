// The CUPTI double: activity records. As in the real one, a record takes its place in a buffer when
// the work is issued, and gets its times when the work ends.

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <list>
#include <map>
#include <mutex>
#include <vector>

#include "standin/cupti/tracing.h"

namespace gpurewind::standin {

constinit CallSwitches recorded_calls;

namespace {

using KernelRecord = CUpti_ActivityKernel11;

constexpr auto kBufferLimit = CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT;
constexpr auto kOnHost = CUPTI_ACTIVITY_ATTR_MEM_ALLOCATION_TYPE_HOST_PINNED;

size_t RecordBytes(CUpti_ActivityKind kind) {
  switch (kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
      return sizeof(KernelRecord);
    case CUPTI_ACTIVITY_KIND_MEMCPY:
      return sizeof(CUpti_ActivityMemcpy6);
    case CUPTI_ACTIVITY_KIND_MEMSET:
      return sizeof(CUpti_ActivityMemset4);
    case CUPTI_ACTIVITY_KIND_DRIVER:
    case CUPTI_ACTIVITY_KIND_RUNTIME:
      return sizeof(CUpti_ActivityAPI);
    case CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION:
      return sizeof(CUpti_ActivityExternalCorrelation);
    default:
      return 0;
  }
}

uint64_t RealTime() {
  timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

// Puts the device's times on the client's clock, which may run at any rate, by interpolation.
class ClientClock {
 public:
  std::atomic<CUpti_TimestampCallbackFunc> read = RealTime;

  // The tightest of a few readings, in case the thread is preempted.
  void Sample() {
    std::pair<Nanoseconds, uint64_t> best;
    Nanoseconds tightest = kNever;
    for (int i = 0; i < 3; ++i) {
      const Nanoseconds before = Now();
      const uint64_t client = read.load()();
      const Nanoseconds width = Now() - before;
      if (width < tightest) best = {before + width / 2, client};
      tightest = std::min(tightest, width);
    }
    samples_.insert(best);
  }

  void Restart(CUpti_TimestampCallbackFunc callback) {
    read = callback;
    samples_.clear();
    Sample();
  }

  // Needs two samples.
  uint64_t Convert(Nanoseconds time) const {
    auto after = samples_.upper_bound(time);
    if (after == samples_.begin()) ++after;
    if (after == samples_.end()) --after;
    const auto before = std::prev(after);
    const __int128 passed = static_cast<int64_t>(after->second - before->second);
    return before->second + passed * (time - before->first) / (after->first - before->first);
  }

 private:
  std::map<Nanoseconds, uint64_t> samples_;
};

struct Buffer {
  uint8_t* bytes = nullptr;
  size_t size = 0;
  size_t max_records = 0;
  size_t used = 0;
  size_t records = 0;
  int thread = 0;
  bool full = false;
  int unfinished = 0;
  // Each record's start, which its end follows.
  std::vector<uint64_t*> times;
};

int ThreadId() {
  thread_local const auto kId = static_cast<int>(syscall(SYS_gettid));
  return kId;
}

struct Recording {
  enum Release { kFullAndFinished, kFinished, kAll };

  // Returns the record's place, or null if it was dropped.
  template <typename Record>
  std::pair<Record*, Buffer*> Append(const Record& record) {
    Buffer* buffer = BufferWithRoom(sizeof record);
    if (buffer == nullptr) {
      ++dropped;
      return {};
    }
    auto* place =
        static_cast<Record*>(std::memcpy(buffer->bytes + buffer->used, &record, sizeof record));
    buffer->used += sizeof record;
    buffer->full = ++buffer->records == buffer->max_records;
    if constexpr (requires { record.start; }) buffer->times.push_back(TimesOf(place));
    return {place, buffer};
  }

  template <typename Record>
  uint64_t AppendUnfinished(Record record, const Activity& activity, uint32_t correlation) {
    if (!enabled[record.kind]) return 0;
    record.deviceId = activity.device;
    record.contextId = activity.context_id;
    record.streamId = activity.stream_id;
    record.correlationId = correlation;
    record.graphId = activity.graph_id;
    record.graphNodeId = activity.graph_node_id;
    const std::lock_guard lock(mutex);
    if (HasCuptiFaults() && Strikes(CuptiFault::kDroppedRecords)) {
      ++dropped;
      return 0;
    }
    records_issued.store(records_issued.load() + 1, std::memory_order_relaxed);
    const auto [place, buffer] = Append(record);
    if (place == nullptr) return 0;
    ++buffer->unfinished;
    unfinished[next_ticket] = {TimesOf(place), buffer};
    return next_ticket++;
  }

  template <typename Record>
  static uint64_t* TimesOf(Record* record) {
    static_assert(offsetof(Record, end) == offsetof(Record, start) + sizeof(uint64_t));
    return reinterpret_cast<uint64_t*>(reinterpret_cast<char*>(record) + offsetof(Record, start));
  }

  Buffer* BufferWithRoom(size_t bytes) {
    const int thread = attributes[CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER] ? ThreadId() : 0;
    for (Buffer& buffer : buffers) {
      if (buffer.full || buffer.thread != thread) continue;
      if (buffer.used + bytes <= buffer.size) return &buffer;
      buffer.full = true;
    }
    Buffer fresh = {.thread = thread};
    if (request != nullptr) request(&fresh.bytes, &fresh.size, &fresh.max_records);
    if (fresh.bytes == nullptr) return nullptr;
    fresh.full = fresh.size < bytes;
    buffers.push_back(fresh);
    return fresh.full ? nullptr : &buffers.back();
  }

  void Deliver(Release release) {
    DriverChannel().CatchUp();
    const std::lock_guard one_at_a_time(delivery_mutex);
    if (HasCuptiFaults() && !Attribute(kOnHost)) LeakDeviceBuffers(Attribute(kBufferLimit));
    for (const Buffer& buffer : Take(release)) {
      complete.load()(nullptr, 0, buffer.bytes, buffer.size, buffer.used);
    }
  }

  size_t Attribute(CUpti_ActivityAttribute attribute) {
    const std::lock_guard lock(mutex);
    return attributes[attribute];
  }

  // A context that has faulted can no longer copy its buffers from the device.
  void LoseUndeliveredTimes() {
    if (attributes[kOnHost] != 0) return;
    for (const Buffer& buffer : buffers) {
      for (uint64_t* times : buffer.times) times[0] = times[1] = 0;
    }
  }

  std::list<Buffer> Take(Release release) {
    const std::lock_guard lock(mutex);
    std::list<Buffer> taken;
    for (auto next = buffers.begin(); next != buffers.end();) {
      const auto buffer = next++;
      if (release == kAll || (buffer->unfinished == 0 && (buffer->full || release == kFinished))) {
        taken.splice(taken.end(), buffers, buffer);
      }
    }
    if (release == kAll) unfinished.clear();
    if (!taken.empty()) clock.Sample();
    for (const Buffer& buffer : taken) {
      for (uint64_t* times : buffer.times) {
        for (uint64_t& time : std::span(times, 2)) time = time != 0 ? clock.Convert(time) : 0;
        if (HasCuptiFaults()) SpoilTimes(delivered++, attributes[kBufferLimit], times);
      }
    }
    return taken;
  }

  void DeliverFullBuffers() {
    while (true) {
      usleep(1000 * (flush_milliseconds != 0 ? flush_milliseconds.load() : 100));
      Deliver(kFullAndFinished);
    }
  }

  std::atomic<bool> enabled[CUPTI_ACTIVITY_KIND_COUNT] = {};
  std::atomic<size_t> dropped = 0;
  std::atomic<uint32_t> flush_milliseconds = 0;
  // There is one pair of callbacks: a second client takes over the buffers of the first.
  std::atomic<CUpti_BuffersCallbackCompleteFunc> complete = nullptr;
  std::recursive_mutex delivery_mutex;
  std::once_flag worker_started;

  std::recursive_mutex mutex;  // guards the rest; taken after the driver's
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  std::map<CUpti_ActivityAttribute, size_t> attributes = {
      {CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER, 1}, {kBufferLimit, 250}};
  uint64_t delivered = 0;
  ClientClock clock;
  std::list<Buffer> buffers;
  std::map<uint64_t, std::pair<uint64_t*, Buffer*>> unfinished;
  uint64_t next_ticket = 1;
  std::map<std::pair<int, CUpti_ExternalCorrelationKind>, std::vector<uint64_t>> external_ids;
};

uint8_t MemoryCode(MemoryKind kind) {
  constexpr uint8_t kCodes[] = {
      CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE, CUPTI_ACTIVITY_MEMORY_KIND_PINNED,
      CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, CUPTI_ACTIVITY_MEMORY_KIND_MANAGED};
  return kCodes[static_cast<int>(kind)];
}

uint8_t CopyCode(const Activity& copy) {
  const bool to_device = copy.to >= MemoryKind::kDevice;
  if (copy.from >= MemoryKind::kDevice) {
    return to_device ? CUPTI_ACTIVITY_MEMCPY_KIND_DTOD : CUPTI_ACTIVITY_MEMCPY_KIND_DTOH;
  }
  return to_device ? CUPTI_ACTIVITY_MEMCPY_KIND_HTOD : CUPTI_ACTIVITY_MEMCPY_KIND_HTOH;
}

void StartRecording() {
  AttachToDriver();
  const std::lock_guard lock(The<Recording>().mutex);
  The<Recording>().clock.Sample();
}

void SetEnabled(CUpti_ActivityKind kind, bool on) {
  Require(kind > 0 && kind < CUPTI_ACTIVITY_KIND_COUNT, CUPTI_ERROR_INVALID_KIND);
  // There is no overhead to report, and copies between devices are reported as plain ones.
  const bool never_occurs =
      kind == CUPTI_ACTIVITY_KIND_OVERHEAD || kind == CUPTI_ACTIVITY_KIND_MEMCPY2;
  if (on && RecordBytes(kind) == 0 && !never_occurs) {
    const std::string what = "CUPTI activity kind " + std::to_string(kind);
    throw Failure{Unimplemented(what.c_str(), CUPTI_ERROR_NOT_SUPPORTED)};
  }
  if (on) StartRecording();
  The<Recording>().enabled[kind] = on;
  if (kind == CUPTI_ACTIVITY_KIND_DRIVER) recorded_calls.SetAll(Layer::kDriver, on);
  if (kind == CUPTI_ACTIVITY_KIND_RUNTIME) recorded_calls.SetAll(Layer::kRuntime, on);
}

}  // namespace

// These precede the records of the call and of its work.
void RecordExternalIds(uint32_t correlation) {
  Recording& recording = The<Recording>();
  const int thread = ThreadId();
  const std::lock_guard lock(recording.mutex);
  for (const auto& [key, ids] : recording.external_ids) {
    if (key.first == thread && recording.enabled[CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION]) {
      recording.Append(CUpti_ActivityExternalCorrelation{CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION,
                                                         key.second, ids.back(), correlation});
    }
  }
}

void RecordCall(Layer layer, uint32_t id, uint32_t correlation, Nanoseconds start, int status) {
  Recording& recording = The<Recording>();
  CUpti_ActivityAPI record = {
      layer == Layer::kDriver ? CUPTI_ACTIVITY_KIND_DRIVER : CUPTI_ACTIVITY_KIND_RUNTIME, id};
  record.start = start;
  record.end = Now();
  record.processId = getpid();
  record.threadId = static_cast<uint32_t>(pthread_self());
  record.correlationId = correlation;
  record.returnValue = status;
  const std::lock_guard lock(recording.mutex);
  recording.Append(record);
}

uint64_t RecordIssue(const Activity& activity, uint32_t correlation) {
  Recording& recording = The<Recording>();
  if (activity.kind == Activity::kCopy) {
    const CUpti_ActivityMemcpy6 copy = {.kind = CUPTI_ACTIVITY_KIND_MEMCPY,
                                        .copyKind = CopyCode(activity),
                                        .srcKind = MemoryCode(activity.from),
                                        .dstKind = MemoryCode(activity.to),
                                        .bytes = activity.bytes,
                                        .copyCount = 1};
    return recording.AppendUnfinished(copy, activity, correlation);
  }
  if (activity.kind == Activity::kMemset) {
    const CUpti_ActivityMemset4 fill = {.kind = CUPTI_ACTIVITY_KIND_MEMSET,
                                        .value = activity.value,
                                        .bytes = activity.bytes,
                                        .memoryKind = MemoryCode(activity.to)};
    return recording.AppendUnfinished(fill, activity, correlation);
  }
  KernelRecord kernel = {.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                         .registersPerThread = 32,
                         .name = activity.name};
  kernel.gridX = activity.grid[0];
  kernel.gridY = activity.grid[1];
  kernel.gridZ = activity.grid[2];
  kernel.blockX = activity.block[0];
  kernel.blockY = activity.block[1];
  kernel.blockZ = activity.block[2];
  kernel.dynamicSharedMemory = activity.shared_bytes;
  return recording.AppendUnfinished(kernel, activity, correlation);
}

void RecordTimes(uint64_t ticket, Nanoseconds start, Nanoseconds end) {
  const std::lock_guard lock(The<Recording>().mutex);
  const auto waiting = The<Recording>().unfinished.extract(ticket);
  if (!waiting) return;  // a forced flush has taken it
  const auto [times, buffer] = waiting.mapped();
  times[0] = start;
  times[1] = end;
  --buffer->unfinished;
  if (start == 0 && Strikes(CuptiFault::kLoseAtFault)) The<Recording>().LoseUndeliveredTimes();
}

bool RecordsKernels() { return The<Recording>().enabled[CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL]; }

// What has not been flushed is lost.
void StopRecording() {
  Recording& recording = The<Recording>();
  for (auto& kind : recording.enabled) kind = false;
  for (Layer layer : {Layer::kDriver, Layer::kRuntime}) recorded_calls.SetAll(layer, false);
  const std::scoped_lock lock(recording.delivery_mutex, recording.mutex);
  recording.request = nullptr;
  recording.unfinished.clear();
  recording.buffers.clear();
  recording.clock.Restart(RealTime);
  records_issued = 0;
}

namespace api {

void GetTimestamp(uint64_t* time) { SetIfAsked(time, The<Recording>().clock.read.load()()); }

void ActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc callback) {
  Require(callback != nullptr, CUPTI_ERROR_INVALID_PARAMETER);
  const std::lock_guard lock(The<Recording>().mutex);
  if (records_issued > 0 && Strikes(CuptiFault::kStaleClock)) return;
  The<Recording>().clock.Restart(callback);
}

void ActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                               CUpti_BuffersCallbackCompleteFunc complete) {
  Require(request != nullptr && complete != nullptr, CUPTI_ERROR_INVALID_PARAMETER);
  StartRecording();
  Recording& recording = The<Recording>();
  const std::lock_guard lock(recording.mutex);
  recording.request = request;
  recording.complete = complete;
  std::call_once(recording.worker_started, [] {
    StartThread("standin-cupti", [] { The<Recording>().DeliverFullBuffers(); });
  });
}

void ActivityEnable(CUpti_ActivityKind kind) { SetEnabled(kind, true); }

void ActivityDisable(CUpti_ActivityKind kind) {
  HangIf(CuptiFault::kHangInDisable);
  if (AnyCaptureIsOpen()) CrashIf(CuptiFault::kBreakCapture);
  SetEnabled(kind, false);
}

void ActivityEnableDriverApi(CUpti_CallbackId id, uint8_t enable) {
  AttachToDriver();
  recorded_calls.Set(Layer::kDriver, id, enable != 0);
}

void ActivityEnableRuntimeApi(CUpti_CallbackId id, uint8_t enable) {
  AttachToDriver();
  recorded_calls.Set(Layer::kRuntime, id, enable != 0);
}

void ActivityFlushAll(uint32_t flag) {
  Recording& recording = The<Recording>();
  Require(recording.request != nullptr, CUPTI_ERROR_INVALID_OPERATION);
  CrashIf(CuptiFault::kCrashInFlush);
  if (AnyCaptureIsOpen()) CrashIf(CuptiFault::kBreakCapture);
  recording.Deliver(flag == CUPTI_ACTIVITY_FLAG_FLUSH_FORCED ? Recording::kAll
                                                             : Recording::kFinished);
}

void ActivityFlushPeriod(uint32_t milliseconds) {
  The<Recording>().flush_milliseconds = milliseconds;
}

CUptiResult ActivityGetNextRecord(uint8_t* buffer, size_t valid_bytes, CUpti_Activity** record) {
  Require(buffer != nullptr && record != nullptr, CUPTI_ERROR_INVALID_PARAMETER);
  uint8_t* next =
      *record ? reinterpret_cast<uint8_t*>(*record) + RecordBytes((*record)->kind) : buffer;
  if (next >= buffer + valid_bytes) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return RecordBytes((*record)->kind) != 0 ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_KIND;
}

void ActivityGetNumDroppedRecords(CUcontext, uint32_t, size_t* dropped) {
  SetIfAsked(dropped, The<Recording>().dropped.exchange(0));
}

void ActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t* bytes, void* value) {
  Require(bytes != nullptr && value != nullptr && *bytes <= sizeof(size_t),
          CUPTI_ERROR_INVALID_PARAMETER);
  const std::lock_guard lock(The<Recording>().mutex);
  std::memcpy(&(The<Recording>().attributes[attribute] = 0), value, *bytes);
}

void ActivityGetAttribute(CUpti_ActivityAttribute attribute, size_t* bytes, void* value) {
  Require(bytes != nullptr && value != nullptr && *bytes <= sizeof(size_t),
          CUPTI_ERROR_INVALID_PARAMETER);
  const std::lock_guard lock(The<Recording>().mutex);
  std::memcpy(value, &The<Recording>().attributes[attribute], *bytes);
}

void ActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t id) {
  const std::lock_guard lock(The<Recording>().mutex);
  The<Recording>().external_ids[{ThreadId(), kind}].push_back(id);
}

void ActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t* id) {
  const std::lock_guard lock(The<Recording>().mutex);
  auto& stacks = The<Recording>().external_ids;
  const auto found = stacks.find({ThreadId(), kind});
  Require(found != stacks.end(), CUPTI_ERROR_QUEUE_EMPTY);
  SetIfAsked(id, found->second.back());
  found->second.pop_back();
  if (found->second.empty()) stacks.erase(found);
}

}  // namespace api
}  // namespace gpurewind::standin
