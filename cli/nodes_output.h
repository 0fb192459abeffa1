// The machines of a run, and how well their clocks agree.
#pragma once

#include <string>

#include "cli/figures_output.h"

namespace gpurewind {

// Empty for a run on one clock.
std::string NodesText(const Trace& trace);

Json NodesJson(const Trace& trace);

}  // namespace gpurewind
