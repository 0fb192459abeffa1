// What to change in a model's job, from what filled its memory, with what each change saves.
#pragma once

#include "analysis/diagnose/memory/oom_analysis.h"

namespace gpurewind::analysis {

// For a failure that has roles. Adds what the job needs at any batch size to the evidence.
void AdviseOnModel(const OomAnalysis& facts, Verdict& verdict);

}  // namespace gpurewind::analysis
