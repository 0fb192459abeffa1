#include "replay/allocators/options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <numeric>

#include "base/text.h"
#include "trace/model/torch_options.h"

namespace gpurewind::replay {
namespace {

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (letter == b[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

template <typename Number>
bool ParseWhole(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end();
}

}  // namespace

Status Option::Invalid(std::string_view expected) const {
  return Status::Error(fmt::format("{} takes {}, not '{}'", key, expected, value));
}

Result<bool> Option::AsBool() const {
  if (value == "True" || value == "true") return true;
  if (value == "False" || value == "false") return false;
  return Invalid("True or False");
}

Result<int64_t> Option::AsInteger(int64_t smallest) const {
  int32_t number = 0;
  if (ParseWhole(value, number) && number >= smallest) return number;
  return Invalid(fmt::format("a whole number of at least {}", smallest));
}

Result<double> Option::AsFraction() const {
  double number = 0;
  if (ParseWhole(value, number) && number >= 0 && number <= 1) return number;
  return Invalid("a number from 0 to 1");
}

Result<int64_t> Option::AsSize() const {
  if (value == "max") return kMaxValue;
  if (const std::optional<int64_t> size = ParseBytes(value)) return *size;
  return Invalid("a size such as 512MiB, or max");
}

Result<std::vector<Option>> ParseOptions(std::string_view text,
                                         std::span<const std::string_view> known) {
  std::vector<Option> options;
  for (const std::string& item : SplitOptions(text)) {
    const size_t colon = item.find_first_of(":=");
    const std::string key = item.substr(0, colon);
    if (std::ranges::find(known, key) == known.end()) {
      return Status::Error(fmt::format("unknown option '{}'{}", key, SuggestOneOf(key, known)));
    }
    if (colon == std::string::npos) return Status::Error(key + " needs a value, as KEY:VALUE");
    options.push_back({key, item.substr(colon + 1)});
  }
  return options;
}

std::string SuggestOneOf(std::string_view typed, std::span<const std::string_view> known) {
  if (known.empty()) return "; it takes none";
  const auto distance = [&](std::string_view word) { return EditDistance(typed, word); };
  const std::string_view nearest = std::ranges::min(known, {}, distance);
  if (distance(nearest) <= 1 + nearest.size() / 4 || std::ranges::is_permutation(typed, nearest))
    return fmt::format("; did you mean {}?", nearest);
  return fmt::format("; choose from {}", fmt::join(known, ", "));
}

}  // namespace gpurewind::replay
