// What all JSON that gpurewind prints has in common. nlohmann's header is slow to compile, so no
// other header includes this one.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "trace/derived/device_stats.h"
#include "trace/derived/roles.h"

namespace gpurewind::analysis {

using Json = nlohmann::ordered_json;

inline constexpr int kJsonVersion = 1;

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json DeviceJson(const DeviceStats& figures, std::optional<int32_t> pid, std::optional<int32_t> rank,
                const std::optional<std::string>& name);

// One object, in which bytes that are not UTF-8 have become U+FFFD.
std::string FormatJson(const Json& json);

Json RolesJson(const std::optional<RoleBreakdown>& roles);
Json ModulesJson(const std::optional<RoleBreakdown>& roles);

}  // namespace gpurewind::analysis
