#pragma once

#include "trace/model/trace.h"

namespace gpurewind::inline trace::formats {

// Does for another tool's process what the recorder does as the job runs: PyTorch's ranges become
// phases and steps, and each request gets a phase, from its frames or from those around it.
// Its memory events are in order.
void InferPhases(Process& process, Names& names);

}  // namespace gpurewind::inline trace::formats
