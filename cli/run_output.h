// How replay and tune both print a what-if.
#pragma once

#include <string>
#include <vector>

#include "cli/figures_output.h"
#include "replay/what_if/what_if.h"

namespace gpurewind {

// `figures` are those of the run's trace.
Json RunJson(const Trace& trace, const WhatIf& what_if, const std::vector<DeviceFigures>& figures);

// The whole answer of the replay command.
Json ReplayJson(const Baseline& baseline, Json runs);

// A table's first row, and one run's.
std::vector<std::string> RunHeadings();
std::vector<std::string> RunRow(const WhatIf& what_if, const std::vector<DeviceFigures>& figures);

// "8", "none", or "8, 2 collectives".
std::string LimitsText(const QueueLimits& limits);

// "fits", "fits or oom", or "oom at request 57".
std::string OutcomeText(const WhatIf& what_if);

// "1.50 GiB", or "1.50 GiB to 1.52 GiB".
std::string RangeText(const std::optional<std::pair<int64_t, int64_t>>& bytes);

std::string BaselineText(const Baseline& baseline);

// Each distinct caveat on a line of its own.
std::string NotesText(const std::vector<const WhatIf*>& what_ifs);

}  // namespace gpurewind
