#pragma once

#include "analysis/diagnose/memory/oom_analysis.h"

namespace gpurewind {

// Adds to the verdict on a failed allocation the setting that cures it, or why none is offered.
void AdviseOnSettings(const MemoryCase& facts, Verdict& verdict);

}  // namespace gpurewind
