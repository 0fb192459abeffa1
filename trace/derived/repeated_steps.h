#pragma once

#include "trace/model/trace.h"

namespace gpurewind::inline trace {

// Unnamed Step ranges, from the cycle in a process's kernels. None where that is doubtful.
std::vector<Range> RepeatedSteps(const Process& process, const Names& names);

// Whether the call was made within a model, where loops go over its parts and not over data.
bool IsInModel(const Names& names, StackId stack);

}  // namespace gpurewind::inline trace
