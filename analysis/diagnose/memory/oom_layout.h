#pragma once

#include "analysis/diagnose/memory/oom_state.h"
#include "trace/derived/block_history.h"

namespace gpurewind::analysis {

// Fills in all that follows from the blocks and segments. The history must end at the failure.
void DescribeLayout(const BlockHistory& history, const Names& names, OomState& state);

}  // namespace gpurewind::analysis
