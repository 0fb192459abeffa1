// How often the recorder looks. Diagnoses allow for evidence that comes this late.
#pragma once

#include "base/units.h"

namespace gpurewind {

// Once a job has settled; it is read more often at first.
inline constexpr Time kNvmlPeriod = kSecond;
// With no progress for this long, CUPTI is made to give up the times that it holds back.
inline constexpr Time kCuptiPatience = 3 * kSecond;

}  // namespace gpurewind
