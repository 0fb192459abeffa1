#include "replay/what_if/setting_text.h"

#include <fmt/format.h>

#include <charconv>

#include "replay/engine/plan.h"
#include "base/text.h"

namespace gpurewind {
namespace {

constexpr int64_t kLargestLimit = 1'000'000'000;

}  // namespace

Result<int64_t> ParseLimit(std::string_view flag, std::string_view text, bool is_size) {
  if (text == "none") return 0;
  std::optional<int64_t> value = ParseBytes(text);
  if (!is_size && (text.find_first_not_of("0123456789") != text.npos || value > kLargestLimit)) {
    value.reset();
  }
  if (value > 0) return *value;
  return Status::Error(fmt::format("{} takes {}, or none; not '{}'", flag,
                                   is_size ? "a size such as 512MiB" : "a whole number from 1",
                                   text));
}

Result<std::optional<int64_t>> ParseCapacity(std::string_view flag, std::string_view text,
                                             const Plan* plan, bool on_host) {
  if (text == "none") return std::optional(kLargestValue);
  double percent = 0;
  const bool is_share = !on_host && text.ends_with('%') &&
                        std::from_chars(text.begin(), text.end(), percent).ptr == text.end() - 1;
  if (is_share && percent > 0 && percent <= 10'000) {
    if (plan == nullptr) return std::optional<int64_t>();
    for (const ProcessPlan& process : plan->processes) {
      for (const MemorySpace& space : process.memory.spaces) {
        if (space.is_host || !space.capacity) continue;
        return std::optional(
            static_cast<int64_t>(static_cast<double>(*space.capacity) * percent / 100));
      }
    }
    return Status::Error(
        fmt::format("the trace does not give its capacity, so {} needs a size", flag));
  }
  if (const std::optional<int64_t> size = ParseBytes(text); size > 0) return size;
  return Status::Error(fmt::format("{} takes a size such as 8GiB{}; not '{}'", flag,
                                   on_host ? "" : ", or 80%", text));
}

}  // namespace gpurewind
