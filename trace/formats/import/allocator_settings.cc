#include "trace/formats/import/allocator_settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

namespace gpurewind::inline trace::formats {
namespace {

using Settings = std::map<std::string, std::string>;

constexpr std::string_view kSwitches[] = {"expandable_segments", "release_lock_on_cudamalloc",
                                          "pinned_use_cuda_host_register",
                                          "graph_capture_record_stream_reuse"};

constexpr std::pair<std::string_view, std::string_view> kDefaults[] = {
    {"backend", "native"},
    {"max_non_split_rounding_mb", "20"},
    {"per_process_memory_fraction", "1.0"},
    {"pinned_num_register_threads", "1"},
    {"roundup_power2_divisions", "0"},
};

// "a:1, b:[2:3,4:5]"
Settings ParseVariable(std::string_view text) {
  Settings settings;
  std::string item;
  bool in_list = false;
  for (const char c : std::string(text) + ',') {
    if (c == '[' || c == ']') in_list = c == '[';
    if (c != ',' || in_list) {
      if (c != ' ') item += c;
      continue;
    }
    if (const size_t colon = item.find(':'); colon != std::string::npos) {
      settings[item.substr(0, colon)] = item.substr(colon + 1);
    }
    item.clear();
  }
  return settings;
}

// The snapshot has a number for each power of two, in MiB.
std::string Divisions(Value by_size) {
  std::map<int64_t, int64_t> divisions;
  const std::span<const Value> items = by_size.keys_and_values();
  for (size_t i = 0; i < items.size(); i += 2) {
    divisions[items[i].integer().value_or(0)] = items[i + 1].integer().value_or(0);
  }
  if (divisions.empty()) return {};
  const int64_t first = divisions.begin()->second;
  if (std::ranges::all_of(divisions, [&](const auto& row) { return row.second == first; })) {
    return std::to_string(first);
  }
  std::string list;
  for (const auto& [size, count] : divisions) {
    list += fmt::format("{}{}:{}", list.empty() ? '[' : ',', size, count);
  }
  return list + ']';
}

}  // namespace

std::string AllocatorSettingsText(Value settings) {
  // The parsed values were in force. The variable adds the keys that a snapshot does not list.
  Settings chosen = ParseVariable(settings["PYTORCH_CUDA_ALLOC_CONF"].text());
  const auto choose = [&](std::string_view key, Value stated, std::string text) {
    if (!stated.is_null()) chosen[std::string(key)] = std::move(text);
  };
  for (const std::string_view key : kSwitches) {
    choose(key, settings[key], settings[key].is_true() ? "True" : "");
  }
  const Value split = settings["max_split_size"];
  choose("max_split_size_mb", split,
         split.integer() > 0 ? std::to_string(*split.integer() >> 20) : "");
  const Value threshold = settings["garbage_collection_threshold"];
  choose("garbage_collection_threshold", threshold,
         std::string(threshold.Scaled(9) > 0 ? threshold.digits() : ""));
  const Value threads = settings["pinned_num_register_threads"];
  choose("pinned_num_register_threads", threads, std::to_string(threads.integer().value_or(1)));
  const Value divisions = settings["roundup_power2_divisions"];
  choose("roundup_power2_divisions", divisions, Divisions(divisions));

  std::vector<std::string> items;
  for (const auto& [key, text] : chosen) {
    const std::pair<std::string_view, std::string_view> setting(key, text);
    if (text.empty() || text == "False" ||
        std::ranges::find(kDefaults, setting) != std::end(kDefaults)) {
      continue;
    }
    items.push_back(fmt::format("{}:{}", key, text));
  }
  return fmt::to_string(fmt::join(items, ","));
}

}  // namespace gpurewind::inline trace::formats
