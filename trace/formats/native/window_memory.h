#pragma once

#include "trace/model/trace.h"

namespace gpurewind::inline trace {

// Replaces the memory events before `from` with what they left held, and carries the trends on to
// the end of the run.
void CutMemory(Process& process, Time from, Names& names);

}  // namespace gpurewind::inline trace
