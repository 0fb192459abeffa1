// The records that CUPTI loses or holds back, as the flushing thread follows them.
#pragma once

#include <algorithm>

#include "base/lists/recorder_periods.h"
#include "recorder/preload/cupti/callbacks.h"
#include "recorder/preload/recording.h"

namespace gpurewind::recorder::preload {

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
      interval_ = std::min(interval_ * 2, kMaxInterval);
    }
    since_ = now;
  }

 private:
  static constexpr Time kMaxInterval = 60'000'000'000;

  std::atomic<int64_t>& count_;
  GapKind kind_;
  const char* reason_;
  Time since_ = Now();
  Time interval_ = 50'000'000;
};

class CuptiLosses {
 public:
  void Report(bool is_last) {
    for (LossReporter& loss : losses_) loss.Report(is_last);
  }

 private:
  LossReporter losses_[4] = {
      {cupti_counts.missed_calls, GapKind::MissedCalls,
       "CUPTI saw driver calls that the hooks did not"},
      {cupti_counts.dropped_records, GapKind::DroppedActivities, "CUPTI ran out of buffer space"},
      {cupti_counts.unstored_records, GapKind::DroppedActivities,
       "they came faster than they could be stored"},
      {cupti_counts.impossible_times, GapKind::DroppedActivities,
       "CUPTI gave times that cannot be right"}};
};

// An unfinished kernel holds back the finished ones in its buffer. Forcing a flush releases them,
// and gives up the times of all that is unfinished, so it is kept for when nothing moves.
class HeldBackRecords {
 public:
  bool ShouldForce() {
    const Time now = Now();
    if (cupti_counts.has_new_work.exchange(false)) work_since_ = std::min(work_since_, now);
    // A job whose kernels are merely long must not lose their times again and again.
    if (cupti_counts.has_unfinished_records.exchange(false))
      patience_ = std::min(patience_ * 2, kMaxPatience);
    const std::atomic<Time>* words = ProgressWords();
    const Time progress = *std::max_element(words, words + schema::kProgressWords);
    if (std::exchange(progress_, progress) != progress) moved_ = now;

    if (now - std::max({work_since_, moved_, cupti_counts.last_delivery.load()}) <= patience_)
      return false;
    work_since_ = kNever;
    return true;
  }

 private:
  static constexpr Time kMaxPatience = 60'000'000'000;

  Time work_since_ = kNever;
  Time progress_ = 0;
  Time moved_ = 0;
  Time patience_ = kCuptiPatience;
};

}  // namespace gpurewind::recorder::preload
