// The thresholds that decide a verdict on waiting ranks, each with its reason.
#pragma once

#include <cstddef>

#include "base/lists/recorder_periods.h"
#include "base/units.h"

namespace gpurewind::analysis {

// Nobody sets a shorter time limit on a collective.
inline constexpr Time kMinTimeout = kSecond * 9 / 10;
// A job that is cancelled is nearly always in some collective.
inline constexpr Time kLongWait = 10 * kSecond;
// By then the recorder has forced out the times of all that had finished.
inline constexpr Time kCuptiFlushDelay = kCuptiPatience + 2 * kSecond;
// Stacks are also taken when the first process dies, which is a little after it gave up.
inline constexpr Time kStackDelay = 5 * kSecond;
// More collectives than this after an abort are a job that recovered.
inline constexpr int64_t kMaxCollectivesAfterAbort = 32;
// More than logging writes: a rank that moved this much was loading or saving.
inline constexpr int64_t kMuchIo = kMiB;
// Clocks of two machines that no collective ties are trusted no closer than this.
inline constexpr Time kDoubtOfUntiedClocks = kSecond;

}  // namespace gpurewind::analysis
