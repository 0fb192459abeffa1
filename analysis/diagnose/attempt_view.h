// One attempt of a restarted job, as if the others had not been.
#pragma once

#include "trace/model/trace.h"

namespace gpurewind::analysis {

// A supervisor that outlived a restart keeps what it saw during this attempt.
TraceInfo ViewOfAttempt(const TraceInfo& trace, const ProcessInfos& processes, int32_t attempt);

}  // namespace gpurewind::analysis
