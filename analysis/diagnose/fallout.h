#pragma once

#include "analysis/diagnose/job.h"

namespace gpurewind::analysis {

// Adds what became of the other processes, and the calls that never returned.
void AddFallout(const Job& job, Verdict& verdict);

}  // namespace gpurewind::analysis
