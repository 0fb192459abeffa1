#pragma once

#include "replay/diagnose/job.h"
#include "replay/sim/tune.h"

namespace gpurewind {

// Replays the job under each setting of one kind, and advises the best that fits. If none does, it
// says so among the evidence. False if no setting was advised.
bool AdviseByReplay(const Job& job, Search search, Verdict& verdict);

}  // namespace gpurewind
