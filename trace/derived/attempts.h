// Which ranks ran together. Reads only how processes started and ended, and their facts.
#pragma once

#include "trace/model/trace.h"

namespace gpurewind::inline trace {

// For a recording, with all its processes present: gives a task the rank that its launcher gave
// it, and takes from a launcher the rank that it only inherited; numbers the attempts; and adds a
// MissingNode gap for the ranks that an attempt had and the trace has not.
void FindAttempts(Trace& trace);

}  // namespace gpurewind::inline trace
