// Finds the steps that a job got through, among the requests that it made of one memory.
#pragma once

#include <span>
#include <vector>

#include "analysis/diagnose/memory/memory_growth.h"

namespace gpurewind::analysis {

// Positions among the lifetimes. A whole step lies between each and the next, though it need not
// begin there, and the last begins what the job did not finish. The repeats of a model's layers
// are no steps, so this has fewer than two for a job that is in its first.
std::vector<size_t> FindStepStarts(const Process& process, const Names& names,
                                   std::span<const Lifetime> lifetimes);

// For a job that shows no whole step: whether it is seen to be in one, as opposed to having none.
bool ShowsStepBegun(const Process& process, const Names& names,
                    std::span<const Lifetime> lifetimes);

// By thread: whether PyTorch runs backward passes on it.
std::vector<bool> FindAutogradThreads(const Process& process, const Names& names);

// Wherever that line was called from.
bool IsSameLine(const Names& names, StackId one, StackId other);

}  // namespace gpurewind::analysis
