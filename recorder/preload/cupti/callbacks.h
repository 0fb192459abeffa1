// What CUPTI calls: it checks and stores each activity record, and counts the driver calls that
// went past the hooks.
#pragma once

#include <atomic>

#include "recorder/preload/cupti/library.h"
#include "schema/records.h"

namespace gpurewind::recorder::preload {

struct CuptiCounts {
  std::atomic<int64_t> records;
  std::atomic<Time> first_delivery;
  std::atomic<Time> last_delivery;
  // Whoever reads one of these resets it.
  std::atomic<int64_t> missed_calls;
  std::atomic<int64_t> dropped_records;
  std::atomic<int64_t> impossible_times;
  std::atomic<int64_t> unstored_records;
  std::atomic<bool> has_new_work;
  std::atomic<bool> has_unfinished_records;
  // The first sign that CUPTI is failing, as a reason to stop it.
  std::atomic<const char*> trouble;

  void NoteTrouble(const char* reason) {
    const char* none = nullptr;
    trouble.compare_exchange_strong(none, reason);
  }
};

[[gnu::visibility("hidden")]] extern constinit CuptiCounts cupti_counts;

CUptiResult SubscribeToDriverCalls(CUpti_SubscriberHandle& subscriber);
CUptiResult EnableDriverCallbacks(CUpti_SubscriberHandle subscriber);
CUptiResult RegisterBufferCallbacks();

// Delivers the records of what has finished. Forcing also delivers the others, which lose their
// times.
void FlushActivities(bool is_forced);

}  // namespace gpurewind::recorder::preload
