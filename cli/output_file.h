// A result that goes to a file the user named.
#pragma once

#include <functional>
#include <ostream>
#include <string>

#include "base/status.h"

namespace gpurewind::cli {

inline constexpr std::string_view kStandardOutput = "-";

// Fails if writing there would destroy the input, or any other trace.
Status CheckOutput(const std::string& output, const std::string& input);

// The old file stays until the new one is whole.
Status WriteOutput(const std::string& output, const std::function<void(std::ostream&)>& write);

}  // namespace gpurewind::cli
