// What a job's first few steps say of those that were not run.
#pragma once

#include <string>

#include "trace/model/trace.h"

namespace gpurewind::analysis {

struct LaterSteps {
  int64_t growth = 0;  // bytes a step, if memory or shapes rose from each to the next
  bool grows_in_shape = false;
  // What a larger step than any of these may add, if they asked for different sizes.
  int64_t room = 0;
};

// Of the device on which they matter most.
LaterSteps LaterStepsOf(const Trace& trace);

}  // namespace gpurewind::analysis
