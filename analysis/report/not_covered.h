#pragma once

#include "trace/model/trace.h"

namespace gpurewind::analysis {

// What a trace lacks: one printable line for each kind of gap and reason, however often it occurs.
std::vector<std::string> NotCovered(const TraceInfo& trace, const ProcessInfos& processes,
                                    const Contents& contents);

}  // namespace gpurewind::analysis
