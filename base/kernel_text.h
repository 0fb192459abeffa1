// Picks numbers out of the text files of /proc and of cgroups.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"

namespace gpurewind {

// Empty if it cannot be read.
std::string ReadKernelFile(const std::filesystem::path& path);

// Leaves out empty parts.
inline std::vector<std::string_view> SplitAt(char separator, std::string_view text) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    if (end > 0) parts.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return parts;
}

// The number that the text starts with, after any blanks.
inline std::optional<int64_t> LeadingNumber(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return LeadingNumber<int64_t>(text);
}

// The sum over all lines of the form "KEY 12" or "KEY: 12 kB", in bytes if there is a unit.
inline std::optional<int64_t> KeyedNumber(std::string_view text, std::string_view key) {
  std::optional<int64_t> sum;
  for (const std::string_view line : SplitAt('\n', text)) {
    if (!line.starts_with(key) || line.find_first_of(": ") != key.size()) continue;
    if (const std::optional<int64_t> number = LeadingNumber(line.substr(key.size() + 1))) {
      sum = sum.value_or(0) + *number * (line.ends_with(" kB") ? 1024 : 1);
    }
  }
  return sum;
}

}  // namespace gpurewind
