#pragma once

#include "trace/model/trace.h"

namespace gpurewind::inline trace {

// Gives a normalized process its Step ranges: from NVTX ranges that are named like steps, or else
// from the repetition in its kernels. Leaves it alone if it has some, or if neither shows any.
void FindSteps(Process& process, const Names& names);

// Whether the job marks its steps itself, as it must for a live limit on them.
bool HasNamedSteps(const Trace& trace);

}  // namespace gpurewind::inline trace
