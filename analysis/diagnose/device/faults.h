// What the two diagnoses of errors that a kernel causes have in common.
#pragma once

#include "analysis/diagnose/job.h"

namespace gpurewind::analysis {

// The member that was first to be told of a fault that the job did not get over, or null.
const Member* FirstToFault(const Job& job);

// The launches before the fault that are not known to have finished, grouped by source line and
// kernel, the oldest of each stream first.
void ListSuspects(const Job& job, const Member& member, Verdict& verdict);

}  // namespace gpurewind::analysis
