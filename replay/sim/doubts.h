// When a trace cannot tell how a replay's settings would end, so that the outcome is `unknown`.
#pragma once

#include <string>

#include "replay/sim/simulation.h"

namespace gpurewind::replay {

// A clause that says why; empty if the run's outcome stands.
std::string WhyUnknown(const Plan& plan, const Settings& settings, const Run& run);

// The same for what holds under any settings.
std::string WhyUnknown(const TraceInfo& trace, const ProcessInfos& processes);

// Whether `limits` lets the host get further ahead than `recorded` did, in any respect.
bool IsLooser(const QueueLimits& limits, const QueueLimits& recorded);

}  // namespace gpurewind::replay
