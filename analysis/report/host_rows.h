// The parts of a report that come from outside the job: its processes and machines, the host's
// memory, standard error and the stacks of a stall.
#pragma once

#include "analysis/report/report.h"

namespace gpurewind::analysis {

// The report must have its verdict, and the job all of the trace's processes.
void AddHostRows(const Job& job, Report& report);

CodeLine CodeLineOf(const Names& names, const Frame& frame);

}  // namespace gpurewind::analysis
