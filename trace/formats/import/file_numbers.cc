#include "trace/formats/import/file_numbers.h"

#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "base/text.h"

namespace gpurewind::inline trace::formats {
namespace {

namespace fs = std::filesystem;

struct NumberedFile {
  fs::path path;
  std::vector<int32_t> numbers;  // -1 for one that is too large
};

// Returns the name with a slash for each number.
std::string TakeNumbers(std::string_view name, std::vector<int32_t>& numbers) {
  std::string pattern;
  while (!name.empty()) {
    const size_t digits = std::min(name.find_first_not_of("0123456789"), name.size());
    if (digits > 0) numbers.push_back(LeadingNumber<int32_t>(name).value_or(-1));
    pattern += digits > 0 ? '/' : name.front();
    name.remove_prefix(std::max<size_t>(digits, 1));
  }
  return pattern;
}

bool TellsApart(const std::vector<NumberedFile>& files, size_t position) {
  std::set<int32_t> seen = {-1};
  return std::ranges::all_of(
      files, [&](const NumberedFile& file) { return seen.insert(file.numbers[position]).second; });
}

}  // namespace

std::map<fs::path, int32_t> DistinguishingNumbers(std::span<const fs::path> paths) {
  std::map<std::string, std::vector<NumberedFile>> by_pattern;
  for (const fs::path& path : paths) {
    NumberedFile file{.path = path};
    const std::string pattern = TakeNumbers(path.filename().native(), file.numbers);
    by_pattern[pattern].push_back(std::move(file));
  }
  std::map<fs::path, int32_t> numbers;
  for (const auto& [pattern, files] : by_pattern) {
    std::vector<size_t> telling;
    for (size_t position = 0; position < files.front().numbers.size(); ++position) {
      if (TellsApart(files, position)) telling.push_back(position);
    }
    if (telling.size() != 1) continue;
    for (const NumberedFile& file : files) numbers[file.path] = file.numbers[telling.front()];
  }
  return numbers;
}

}  // namespace gpurewind::inline trace::formats
