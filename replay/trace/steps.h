#pragma once

#include "replay/trace/trace.h"

namespace gpurewind {

// Gives a normalized process its Step ranges: from NVTX ranges that are named like steps, or else
// from the repetition in its kernels. Leaves it alone if it has some, or if neither shows any.
void FindSteps(Process& process, const Names& names);

}  // namespace gpurewind
