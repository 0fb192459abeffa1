#pragma once

#include <vector>

#include "trace/model/trace.h"

namespace gpurewind::analysis {

// A pool's free completes when its stream reaches it, which is inferred from device times. By
// memory event: whether it is such a completion, and only estimates say that it came before
// `moment`.
std::vector<bool> FindUnprovenCompletions(const Process& process, Time moment);

}  // namespace gpurewind::analysis
