// Finds secrets in a text by what stands around them, and by their own shape. Use MaskSecrets,
// which also knows the job's own values.
#pragma once

#include <string>
#include <string_view>

namespace gpurewind::secrets {

inline constexpr std::string_view kMask = "***";

std::string MaskPatterns(std::string_view text);

}  // namespace gpurewind::secrets
