// A thread that waits by polling makes up to a million calls a second that say nothing new, and
// would push the cause of a hang out of the trace. Those calls are counted, and not listed.
#pragma once

#include "recorder/preload/driver/call.h"

namespace gpurewind::recorder::preload {

// Stands in for Begin and End around a call that only asks.
class Poll {
 public:
  Poll(DriverCall& call, CallKind kind);

  // Counts the call, which then needs no End, if its thread does nothing but poll and `subject`
  // had the same status and `answer` the last time.
  bool CountIfRepeat(uint64_t subject, CUresult status, uint64_t answer);
  CUresult End(CUresult status);

 private:
  DriverCall& call_;
  CallKind kind_;
  Time start_ = 0;  // only in a streak of polls, where the entry waits for the answer
};

}  // namespace gpurewind::recorder::preload
