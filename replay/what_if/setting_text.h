// Reads a replay's settings as people type them. `flag` names the setting in messages.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/status.h"

namespace gpurewind::replay {

struct Settings;

// 0 for none.
Result<int64_t> ParseLimit(std::string_view flag, std::string_view text, bool is_size);

// A size, or none.
Result<int64_t> ParseCapacity(std::string_view flag, std::string_view text);

// The same for devices, which may also be given a percentage of what each had.
Status SetDeviceCapacity(std::string_view flag, std::string_view text, Settings& settings);

}  // namespace gpurewind::replay
