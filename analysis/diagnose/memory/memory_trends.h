#pragma once

#include "analysis/diagnose/memory/memory_growth.h"

namespace gpurewind::analysis {

// Growth over the whole of a run whose earlier events were dropped, from its summaries.
Growth GrowthInTrends(const Process& process, const Names& names, const MemoryEvent& failure);

}  // namespace gpurewind::analysis
