#pragma once

#include <string>

#include "trace/model/trace.h"

namespace gpurewind::test {

// What every reader promises, whatever its input: indexes are valid, and times and sizes are in
// range. Returns the first broken promise, or nothing. Also computes every series.
std::string FindFlaw(const Trace& trace);

}  // namespace gpurewind::test
