#pragma once

#include <vector>

#include "trace/model/trace.h"

namespace gpurewind::inline trace {

// For each operation, the time by which it is known to have finished, or kNever. Estimated device
// times prove nothing; measured ones do, and so do waits and queries that succeeded, progress
// markers, and the start of work that had to come after it.
std::vector<Time> KnownEnds(const Process& process);

// Whether times were measured to the end, so that an operation with none had not finished.
bool HasAllDeviceTimes(const Process& process);

}  // namespace gpurewind::inline trace
