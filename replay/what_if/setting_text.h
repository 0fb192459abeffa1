// Reads a replay's settings as people type them. `flag` names the setting in messages.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/status.h"

namespace gpurewind {

struct Plan;

// 0 for none.
Result<int64_t> ParseLimit(std::string_view flag, std::string_view text, bool is_size);

// A size, or a percentage of the recorded capacity. With no `plan`, only checks the spelling.
Result<std::optional<int64_t>> ParseCapacity(std::string_view flag, std::string_view text,
                                             const Plan* plan, bool on_host);

}  // namespace gpurewind
