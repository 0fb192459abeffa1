// Says what failed first. A cause is named only where the trace shows it.
//
// Each diagnosis in diagnoses.h looks at the same Job, and answers with a Verdict or with nothing.
// They are asked in the order of causes before effects: a rank that runs out of memory makes its
// peers wait, and the launcher then kills those, so memory goes before waits, and waits before
// kills. The first answer stands, unless a later diagnosis finds a failure that came earlier in
// another process, by more than their clocks may differ. If none answers, the verdict is `unknown`,
// with what was seen.
//
// The others then add what they saw to that verdict, as evidence or fallout.
//
// A job that was restarted is diagnosed one attempt at a time, each on a view that hides the
// others. The first attempt to fail is the answer.
//
// No diagnosis reads a process's events, or replays anything, so a verdict is the same for a trace
// of any length. analysis/advice/ has the form that takes a whole Trace and checks its advice.
#pragma once

#include "analysis/diagnose/job.h"

namespace gpurewind::analysis {

Verdict Diagnose(const TraceInfo& trace, const Members& members, const SettingAdviser& advise);

}  // namespace gpurewind::analysis
