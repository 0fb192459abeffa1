// How report and replay both print a device's figures.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "trace/derived/device_stats.h"

namespace gpurewind {

using Json = nlohmann::ordered_json;

inline constexpr int kJsonVersion = 1;

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json DeviceJson(const Trace& trace, const DeviceFigures& figures);

// One object, in which bytes that are not UTF-8 have become U+FFFD.
std::string FormatJson(const Json& json);

std::string BytesOrUnknown(std::optional<int64_t> bytes);
std::string CountOrUnknown(std::optional<int64_t> count);

}  // namespace gpurewind
