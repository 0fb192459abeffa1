#pragma once

#include <ostream>

#include "trace/model/trace.h"

namespace gpurewind::inline trace {

// Writes Perfetto's protobuf format: slices for calls, ranges and operations, a flow from each
// launch to its operation, and counters for queue depth and memory.
void WritePerfetto(const Trace& trace, std::ostream& out);

}  // namespace gpurewind::inline trace
