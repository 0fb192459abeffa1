#pragma once

#include "trace/model/trace.h"

namespace gpurewind::inline trace {

// Gives each of a recording's collectives the operation that ran it, if there was one.
void TieCollectivesToKernels(Process& process, const Names& names);

}  // namespace gpurewind::inline trace
