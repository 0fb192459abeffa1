#include "replay/allocators/torch_settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <ranges>

#include "replay/allocators/options.h"

namespace gpurewind::replay {
namespace {

constexpr int64_t kMinBlock = 512;

constexpr std::string_view kKeys[] = {
    "max_split_size_mb", "max_non_split_rounding_mb", "large_segment_size_mb",
    "roundup_power2_divisions", "garbage_collection_threshold", "per_process_memory_fraction",
    "expandable_segments", "backend",
    // PyTorch knows these too.
    "pinned_use_cuda_host_register", "pinned_use_hip_host_register", "pinned_num_register_threads",
    "pinned_use_background_threads", "pinned_reserve_segment_size_mb",
    "pinned_max_round_threshold_mb", "pinned_max_cached_size_mb", "release_lock_on_cudamalloc",
    "release_lock_on_hipmalloc", "graph_capture_record_stream_reuse", "throw_on_cudamalloc_oom"};

size_t IntervalOf(int64_t megabytes) {
  return std::clamp<size_t>(std::bit_width(static_cast<uint64_t>(megabytes)), 1, 16) - 1;
}

Result<int64_t> PowerOfTwo(const Option& option, int64_t smallest) {
  ASSIGN_OR_RETURN(const int64_t number, option.AsInteger(smallest));
  if (number != 0 && !std::has_single_bit(static_cast<uint64_t>(number))) {
    return option.Invalid("powers of two");
  }
  return number;
}

// N for all sizes, or [256:1,512:2,>:4]: the first entry also covers all smaller sizes, and '>'
// all above the last one named.
Status ParseDivisions(const Option& option, std::array<int64_t, 16>& divisions) {
  if (!option.value.starts_with('[') || !option.value.ends_with(']')) {
    ASSIGN_OR_RETURN(const int64_t number, PowerOfTwo(option, 0));
    divisions.fill(number);
    return {};
  }
  std::optional<size_t> last;
  const std::string list = option.value.substr(1, option.value.size() - 2);
  for (const auto part : std::views::split(list, ',')) {
    const std::string entry(part.begin(), part.end());
    const size_t colon = entry.find(':');
    if (colon == std::string::npos) return option.Invalid("a list such as [256:1,512:2,>:4]");
    ASSIGN_OR_RETURN(const int64_t number, PowerOfTwo({option.key, entry.substr(colon + 1)}, 0));
    if (entry.substr(0, colon) == ">") {
      std::fill(divisions.begin() + last.value_or(0) + 1, divisions.end(), number);
      continue;
    }
    ASSIGN_OR_RETURN(const int64_t megabytes, PowerOfTwo({option.key, entry.substr(0, colon)}, 1));
    const size_t interval = IntervalOf(megabytes);
    if (!last) std::fill_n(divisions.begin(), interval, number);
    divisions[interval] = number;
    last = interval;
  }
  return {};
}

Status Apply(const Option& option, TorchSettings& settings) {
  const auto megabytes = [&](int64_t& setting, int64_t smallest) -> Status {
    ASSIGN_OR_RETURN(const int64_t number, option.AsInteger(smallest));
    setting = number * kMiB;
    return {};
  };
  if (option.key == "max_split_size_mb") return megabytes(settings.max_split_size, 20);
  if (option.key == "max_non_split_rounding_mb")
    return megabytes(settings.max_non_split_rounding, 20);
  if (option.key == "large_segment_size_mb") return megabytes(settings.large_segment, 11);
  if (option.key == "roundup_power2_divisions") return ParseDivisions(option, settings.divisions);
  if (option.key == "garbage_collection_threshold") {
    ASSIGN_OR_RETURN(settings.garbage_collection_threshold, option.AsFraction());
  } else if (option.key == "per_process_memory_fraction") {
    ASSIGN_OR_RETURN(settings.memory_fraction, option.AsFraction());
  } else if (option.key == "expandable_segments") {
    // PyTorch takes no other spelling.
    settings.expandable_segments = option.value == "True";
    if (!settings.expandable_segments && option.value != "False")
      return option.Invalid("True or False");
  } else if (option.key == "backend") {
    settings.uses_driver_pool = option.value == "cudaMallocAsync";
    if (!settings.uses_driver_pool && option.value != "native") {
      return option.Invalid("native or cudaMallocAsync");
    }
  } else {
    settings.not_modelled.push_back(option.key);
  }
  return {};
}

}  // namespace

int64_t TorchSettings::Round(int64_t bytes) const {
  if (bytes < kMinBlock) return kMinBlock;
  const int64_t parts = divisions[IntervalOf(bytes / kMiB)];
  if (parts <= 1 || bytes <= kMinBlock * parts) return RoundUp(bytes, kMinBlock);
  return RoundUp(bytes, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes))) / parts);
}

std::string TorchSettings::Identity() const {
  return fmt::format("torch {} {} {} {} {} {} {}", max_split_size, max_non_split_rounding,
                     large_segment, divisions, garbage_collection_threshold, memory_fraction,
                     expandable_segments);
}

Result<TorchSettings> ParseTorchSettings(std::string_view text) {
  ASSIGN_OR_RETURN(const std::vector<Option> options, ParseOptions(text, kKeys));
  TorchSettings settings;
  for (const Option& option : options) RETURN_IF_ERROR(Apply(option, settings));
  return settings;
}

}  // namespace gpurewind::replay
