// How a process ended, and which of its errors it died of.
#pragma once

#include <vector>

#include "trace/model/trace.h"

namespace gpurewind {

// A fact about a trace that was read while its job ran.
inline constexpr char kStillRecordingFact[] = "still_recording";

bool Failed(const Process& process);

// By a signal that no error of its own raises.
bool WasKilledFromOutside(const Process& process);

// Later deaths are often the launcher clearing up. Null if no process that matters failed.
const Process* FirstToFail(const Trace& trace);

// Whether it launched more after that moment than an error handler would.
bool WorkedOnAfter(const Process& process, Time time);

// The failed requests that the process did not get over, in order. Jobs often catch such an error
// and go on, and one that is dying may still allocate a little as it unwinds.
std::vector<const MemoryEvent*> FatalFailures(const Process& process);

// The first of those, or null.
const MemoryEvent* FatalOutOfMemory(const Process& process);

}  // namespace gpurewind
