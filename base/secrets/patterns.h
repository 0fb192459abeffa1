// Finds secrets in a text by what stands around them, and by their own shape. Use MaskSecrets,
// which also knows the job's own values.
#pragma once

#include <string_view>
#include <vector>

namespace gpurewind::secrets {

inline constexpr std::string_view kMask = "***";

// Parts of the text, which may overlap.
std::vector<std::string_view> FindPatterns(std::string_view text);

}  // namespace gpurewind::secrets
