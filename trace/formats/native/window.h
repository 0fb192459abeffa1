// Cuts a process down to its latest stretch, in a way that a replay can begin from.
#pragma once

#include <string_view>

#include "trace/model/trace.h"

namespace gpurewind::inline trace {

// The Trimmed gap that ends last, or null.
const Gap* FindCut(const Process& process);

// The last call, operation, memory event, range or collective; 0 if there is none. A hang's silence
// does not count, so the time before this holds its cause.
Time EndOfActivity(const Process& process);

// What --last counts back from: the end of all activity, or if a process failed, the last launch.
// A hang and the clearing up after it would otherwise push the cause out of the window.
Time EndOfRun(const Trace& trace);

// Leaves what happened from `from` on, and of the rest:
//  - the memory that was held, as HeldAtStart, and its trends over the whole run;
//  - launches that were still queued, as if they had all just been made;
//  - at their own times, calls that never returned and launches that never finished.
// Does nothing if nothing came earlier.
void KeepFrom(Process& process, Time from, std::string_view reason, Names& names);

// The same for a recording that was read from a checkpoint, at that checkpoint's time.
void BeginAtCheckpoint(Process& process, Names& names);

}  // namespace gpurewind::inline trace
