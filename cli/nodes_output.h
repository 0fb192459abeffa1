// The machines of a run, and how well their clocks agree.
#pragma once

#include <string>

#include "cli/figures_output.h"

namespace gpurewind {

// "rank 3", and if the job was restarted, "rank 3, attempt 1".
std::string LabelInRun(const Trace& trace, const Process& process);

// Empty for a run on one clock.
std::string NodesText(const Trace& trace);

Json NodesJson(const Trace& trace);

}  // namespace gpurewind
