// How replay and tune both print a what-if.
#pragma once

#include <string>
#include <vector>

#include "replay/what_if/what_if.h"
#include "trace/derived/device_stats.h"

namespace gpurewind::analysis {

// The whole answer of `replay`. `figures` are those of each run's trace.
std::string RunsToText(const replay::Baseline& baseline, const std::vector<replay::WhatIf>& runs,
                       const std::vector<std::vector<DeviceStats>>& figures);
std::string RunsToJson(const Trace& trace, const replay::Baseline& baseline,
                       const std::vector<replay::WhatIf>& runs,
                       const std::vector<std::vector<DeviceStats>>& figures);

// A table's first row, and one run's.
std::vector<std::string> RunHeadings();
std::vector<std::string> RunRow(const replay::WhatIf& what_if,
                                const std::vector<DeviceStats>& figures);

// "8", "none", or "8, 2 collectives".
std::string LimitsText(const QueueLimits& limits);

// "fits", "fits or oom", or "oom at request 57".
std::string OutcomeText(const replay::WhatIf& what_if);

// "1.50 GiB", or "1.50 GiB to 1.52 GiB".
std::string RangeText(const std::optional<std::pair<int64_t, int64_t>>& bytes);

std::string BaselineText(const replay::Baseline& baseline);

// Each distinct caveat on a line of its own.
std::string NotesText(const std::vector<const replay::WhatIf*>& what_ifs);

}  // namespace gpurewind::analysis
