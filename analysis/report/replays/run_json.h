#pragma once

#include "analysis/report/json_values.h"
#include "replay/what_if/what_if.h"

namespace gpurewind::analysis {

// `figures` are those of the run's trace.
Json RunJson(const Trace& trace, const replay::WhatIf& what_if,
             const std::vector<DeviceStats>& figures);

// The whole answer of the replay command.
Json ReplayJson(const replay::Baseline& baseline, Json runs);

}  // namespace gpurewind::analysis
