#include "recorder/preload/cupti/callbacks.h"

#include <cupti_driver_cbid.h>

#include "recorder/preload/cupti/activity.h"
#include "recorder/preload/cupti/trust.h"
#include "recorder/preload/driver/copies.h"

namespace gpurewind::recorder::preload {

PER_PROCESS CuptiCounts cupti_counts{};

namespace {

// Records that are still in a buffer die with the process, so buffers are small.
constexpr size_t kBufferSize = 32 << 10;
constexpr Time kMaxClockDrift = 20'000;

// When each of the latest launches was made, by its correlation. Only a lower bound is needed.
class LaunchTimes {
 public:
  void Start(Time now) { origin_ = now; }

  void Note(uint32_t correlation, Time now) {
    const auto coarse = static_cast<uint64_t>(std::max<Time>(now - origin_, 0)) >> kCoarseBits;
    slots_[correlation % kSlots].store(coarse << kTagBits | correlation / kSlots,
                                       std::memory_order_relaxed);
  }

  Time Earliest(uint32_t correlation) const {
    const uint64_t slot = slots_[correlation % kSlots].load(std::memory_order_relaxed);
    if (slot % (1 << kTagBits) != correlation / kSlots) return origin_;
    return origin_ + static_cast<Time>(slot >> kTagBits << kCoarseBits);
  }

 private:
  static constexpr uint32_t kSlots = 1 << 11;
  static constexpr int kTagBits = 21;
  static constexpr int kCoarseBits = 16;

  Time origin_ = 0;
  std::atomic<uint64_t> slots_[kSlots] = {};
};

// Not PER_PROCESS, which every fork would have to clear: CUDA does not work in such a child.
constinit LaunchTimes launch_times{};
PER_PROCESS std::atomic<Time> clock_offset = 0;  // from CUPTI's clock to ours
PER_PROCESS std::atomic<bool> is_forcing = false;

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
    // The driver calls beneath one runtime call share its correlation, and the first counts.
    constinit static thread_local uint32_t latest = 0;
    if (std::exchange(latest, call.correlationId) != call.correlationId) {
      launch_times.Note(call.correlationId, QuickNow());
    }
    if (!cupti_counts.has_new_work.load(std::memory_order_relaxed))
      cupti_counts.has_new_work = true;
  }
  if (!this_thread.in_driver && IsAudited(call.functionName)) ++cupti_counts.missed_calls;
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

// Its start and end on our clock, each 0 if it is not known.
std::pair<Time, Time> CheckedTimes(const DeviceActivity& activity, Time delivered) {
  if (activity.end == 0) {
    cupti_counts.has_unfinished_records = true;
    if (!is_forcing) cupti_counts.NoteTrouble("CUPTI was stopped when it gave no times");
    if (activity.start == 0) return {};
  }
  const auto ours = [offset = static_cast<uint64_t>(clock_offset)](uint64_t time) {
    return time != 0 ? static_cast<Time>(time + offset) : 0;
  };
  const std::pair times(ours(activity.start), ours(activity.end));
  const Time launched = launch_times.Earliest(activity.correlation);
  if (AreTimesPossible(times.first, times.second, launched, delivered)) return times;
  ++cupti_counts.impossible_times;
  cupti_counts.NoteTrouble("CUPTI was stopped when it gave a wrong time");
  return {};
}

void TakeBuffer(CUcontext context, uint32_t stream, uint8_t* buffer, size_t /*size*/, size_t used) {
  // A forked child inherits CUPTI's buffers and this callback, but the records are its parent's.
  if (cupti.library == nullptr) return std::free(buffer);
  Thread* thread = used > 0 ? RecordedThread() : nullptr;
  const Time now = Now();
  int64_t records = 0;
  CUpti_Activity* record = nullptr;
  while (thread != nullptr && cupti.ActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS) {
    const std::optional<DeviceActivity> activity = ReadActivity(*record);
    if (!activity) continue;
    const auto [start, end] = CheckedTimes(*activity, now);
    ++records;
    // A flush comes in a burst. Times can be estimated, and a ring's lost records spoil any replay.
    if (thread->ring.has_ring() && thread->ring.IsNearlyFull()) {
      ++cupti_counts.unstored_records;
      continue;
    }
    thread->Write(schema::Activity(start, end, activity->bytes, activity->stream,
                                   activity->correlation, NameOf(*activity), kNoIndex,
                                   static_cast<int16_t>(activity->device), activity->kind,
                                   schema::Timing::Measured));
  }
  std::free(buffer);
  if (records > 0) {
    if (cupti_counts.records.fetch_add(records) == 0) cupti_counts.first_delivery = now;
    cupti_counts.last_delivery = now;
  }
  size_t dropped = 0;
  if (cupti.ActivityGetNumDroppedRecords(context, stream, &dropped) == CUPTI_SUCCESS &&
      dropped > 0) {
    cupti_counts.dropped_records += static_cast<int64_t>(dropped);
    cupti_counts.NoteTrouble("CUPTI was stopped when it dropped records");
  }
}

// CUPTI keeps its own clock, because giving it ours would corrupt a later profiler's times.
void CalibrateClock() {
  Time offset = clock_offset;
  Time uncertainty = kNever;
  for (int attempt = 0; attempt < 4; ++attempt) {
    uint64_t theirs = 0;
    const Time before = Now();
    if (cupti.GetTimestamp(&theirs) != CUPTI_SUCCESS) return;
    const Time took = Now() - before;
    if (took >= uncertainty) continue;
    uncertainty = took;
    offset = before + took / 2 - static_cast<Time>(theirs);
  }
  // Following mere jitter would make neighbouring operations overlap.
  if (clock_offset == 0 || std::abs(offset - clock_offset) > kMaxClockDrift + uncertainty) {
    clock_offset = offset;
  }
}

}  // namespace

CUptiResult SubscribeToDriverCalls(CUpti_SubscriberHandle& subscriber) {
  launch_times.Start(Now());
  return cupti.Subscribe(&subscriber, OnDriverCall, nullptr);
}

// Goes by name, and past the end of our header's list, to audit functions newer than this program.
CUptiResult EnableDriverCallbacks(CUpti_SubscriberHandle subscriber) {
  bool any = false;
  for (uint32_t id = 1; id < 2 * CUPTI_DRIVER_TRACE_CBID_SIZE; ++id) {
    const char* name = nullptr;
    if (cupti.GetCallbackName(CUPTI_CB_DOMAIN_DRIVER_API, id, &name) == CUPTI_SUCCESS &&
        name != nullptr && IsAudited(name)) {
      any |= cupti.EnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id) == CUPTI_SUCCESS;
    }
  }
  return any ? CUPTI_SUCCESS : cupti.EnableDomain(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API);
}

CUptiResult RegisterBufferCallbacks() {
  CalibrateClock();
  return cupti.ActivityRegisterCallbacks(GiveBuffer, TakeBuffer);
}

void FlushActivities(bool is_forced) {
  CalibrateClock();
  CUptiResult status = cupti.ActivityFlushAll(0);
  if (is_forced) {
    is_forcing = true;
    status = cupti.ActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    is_forcing = false;
  }
  if (status != CUPTI_SUCCESS) cupti_counts.NoteTrouble("CUPTI was stopped when a flush failed");
}

}  // namespace gpurewind::recorder::preload
