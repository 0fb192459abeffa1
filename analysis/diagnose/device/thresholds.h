// The thresholds that decide a verdict on a device's errors, each with its reason.
#pragma once

#include <cstddef>

#include "base/lists/recorder_periods.h"
#include "base/units.h"

namespace gpurewind::analysis {

// The supervisor hears of an Xid a little after the driver raised it.
inline constexpr Time kXidDelay = 2 * kNvmlPeriod;
// A job may take this long to notice a fault, and its Xid is then still about that fault.
inline constexpr Time kXidWindow = 10 * kSecond;
// No device has a shorter time limit.
inline constexpr Time kMinKernelLimit = 400 * kMillisecond;

}  // namespace gpurewind::analysis
