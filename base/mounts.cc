#include "base/mounts.h"

#include "base/kernel_text.h"

namespace gpurewind {
namespace {

// mountinfo writes a space as \040.
std::filesystem::path Unescaped(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    int code = 0;
    const bool is_escape =
        text[i] == '\\' && i + 3 < text.size() &&
        std::from_chars(&text[i + 1], &text[i + 1] + 3, code, 8).ptr == &text[i + 1] + 3;
    plain += is_escape ? static_cast<char>(code) : text[i];
    if (is_escape) i += 3;
  }
  return plain;
}

}  // namespace

std::vector<Mount> ParseMounts(std::string_view mountinfo) {
  std::vector<Mount> mounts;
  for (const std::string_view line : SplitAt('\n', mountinfo)) {
    const std::vector<std::string_view> fields = SplitAt(' ', line);
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 6 || fields.end() - dash < 3) continue;
    mounts.push_back({Unescaped(fields[3]), Unescaped(fields[4]), std::string(dash[1]),
                      std::string(fields.back()), fields[5].starts_with("ro")});
  }
  return mounts;
}

}  // namespace gpurewind
