#pragma once

// What --guess takes, and what FOLDER/PID.uncomputed says under --stats.

#include <string_view>

namespace gpurewind::standin {

inline constexpr char kGuessVariable[] = "GPUREWIND_STANDIN_GUESS";

// By default, numbers read as 0, flags as false, and a mask selects everything.
inline constexpr std::string_view kOtherNumbers = "numbers";  // about 3
inline constexpr std::string_view kOtherFlags = "flags";      // true
inline constexpr std::string_view kOtherCounts = "counts";    // it selects nothing

}  // namespace gpurewind::standin
