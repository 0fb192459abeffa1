// One attempt of a restarted job, as if the others had not been.
#pragma once

#include "trace/model/trace.h"

namespace gpurewind {

// Processes keep their places, and those of other attempts are empty. Without `copy_tables`, the
// attempt's own have only their machine and gaps. A supervisor that outlived a restart keeps what
// it saw during this attempt.
Trace ViewOfAttempt(const Trace& trace, int32_t attempt, bool copy_tables);

}  // namespace gpurewind
