#pragma once

#include "analysis/diagnose/host/error_output.h"

namespace gpurewind::analysis {

// What is known to cure that error, or else what its own message suggests. May be empty.
std::vector<Claim> AdviceOnError(const PrintedError& error);

}  // namespace gpurewind::analysis
