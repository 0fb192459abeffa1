#pragma once

#include "analysis/advice/replay_advice.h"
#include "analysis/report/report.h"
#include "trace/formats/native/trace_file.h"

namespace gpurewind::analysis {

struct ReportParts {
  CheckAdvice advice = CheckAdvice::kByReplay;
  bool timelines = false;
};

Report BuildReport(const Trace& trace, const ReportParts& parts = {});

// A trace that does not fit in memory is taken one process at a time. Its advice is then not
// checked, and only one process has timelines.
Result<Report> BuildReport(TraceFile file, const ReportParts& parts = {});

}  // namespace gpurewind::analysis
