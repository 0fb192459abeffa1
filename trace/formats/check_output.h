#pragma once

#include <filesystem>

#include "base/status.h"

namespace gpurewind::inline trace {

// Fails if a file written at `output` would destroy the input, or any other trace.
Status CheckHarmsNoTrace(const std::filesystem::path& output, const std::filesystem::path& input);

}  // namespace gpurewind::inline trace
