// Failures on different machines have an order only as far as their clocks agree.
#pragma once

#include "analysis/diagnose/job.h"

namespace gpurewind::analysis {

// How far apart two processes' times must be for their order to count.
Time ClockDoubt(const TraceInfo& trace, const ProcessInfo& one, const ProcessInfo& other);

// If ranks failed in the same way as the verdict's, and within that doubt of it, names them all.
void NoteClockDoubt(const Job& job, Verdict& verdict);

}  // namespace gpurewind::analysis
