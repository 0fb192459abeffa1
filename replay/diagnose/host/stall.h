// A stall that the supervisor saw.
#pragma once

#include "replay/diagnose/host/outside.h"

namespace gpurewind {

struct Stall {
  Time since = 0;  // the last movement
  Time seen = 0;
  bool is_busy = false;
};

// The stall that had not ended by that moment.
std::optional<Stall> StallAt(const Outside& outside, Time moment);

}  // namespace gpurewind
