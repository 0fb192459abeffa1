// Unrelated jobs that were given one output, as by a sweep script, share a trace and no verdict.
#pragma once

#include <vector>

#include "trace/model/trace.h"

namespace gpurewind::inline trace {

// Gives each session the number of its job. A session is a job of its own if no launcher spoke of
// peers, it ran beside another, and they share no communicator. The first job to fail is number 0.
std::vector<int32_t> FindSeparateJobs(const Trace& trace);

}  // namespace gpurewind::inline trace
