#include "replay/what_if/setting_text.h"

#include <fmt/format.h>

#include <charconv>

#include "base/text.h"
#include "replay/engine/plan.h"

namespace gpurewind::replay {
namespace {

constexpr int64_t kMaxLimit = 1'000'000'000;

}  // namespace

Result<int64_t> ParseLimit(std::string_view flag, std::string_view text, bool is_size) {
  if (text == "none") return 0;
  std::optional<int64_t> value = ParseBytes(text);
  if (!is_size && (text.find_first_not_of("0123456789") != text.npos || value > kMaxLimit)) {
    value.reset();
  }
  if (value > 0) return *value;
  return Status::Error(fmt::format("{} takes {}, or none; not '{}'", flag,
                                   is_size ? "a size such as 512MiB" : "a whole number from 1",
                                   text));
}

Result<int64_t> ParseCapacity(std::string_view flag, std::string_view text) {
  if (text == "none") return kMaxValue;
  if (const std::optional<int64_t> size = ParseBytes(text); size > 0) return *size;
  return Status::Error(fmt::format("{} takes a size such as 8GiB; not '{}'", flag, text));
}

Status SetDeviceCapacity(std::string_view flag, std::string_view text, Settings& settings) {
  double percent = 0;
  const bool is_share = text.ends_with('%') &&
                        std::from_chars(text.begin(), text.end(), percent).ptr == text.end() - 1;
  if (is_share && percent > 0 && percent <= 10'000) {
    settings.capacity.reset();
    settings.capacity_percent = percent;
    return {};
  }
  const Result<int64_t> size = ParseCapacity(flag, text);
  if (!size.ok()) {
    return Status::Error(fmt::format("{} takes a size such as 8GiB, or 80%; not '{}'", flag, text));
  }
  settings.capacity = *size;
  settings.capacity_percent.reset();
  return {};
}

}  // namespace gpurewind::replay
