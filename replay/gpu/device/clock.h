#pragma once

#include "schema/records.h"

namespace gpurewind::replay::gpu {

// The host's clock, shifted so that a replay begins when its recording did.
class Clock {
 public:
  // Call before any other thread reads it.
  void Set(Time now) { offset_ = now - schema::Now(); }

  Time Now() const { return FromHost(schema::Now()); }
  Time FromHost(Time host) const { return host + offset_; }
  // Spins for the last few microseconds, which a sleep would overshoot.
  void SleepUntil(Time time) const;

 private:
  Time offset_ = 0;
};

}  // namespace gpurewind::replay::gpu
