// Faults that NVIDIA's release notes, or users, report of the real CUPTI. Each is off unless
// `--cupti-fault` names it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string_view>

namespace gpurewind::standin {

inline constexpr char kCuptiFaultsVariable[] = "GPUREWIND_STANDIN_CUPTI_FAULTS";
inline constexpr char kCuptiVersionVariable[] = "GPUREWIND_STANDIN_CUPTI_VERSION";

enum class CuptiFault {
  kZeroTimes,
  kWildTime,
  kEarlyTimes,
  kOverlappingTimes,
  kDroppedRecords,
  kLeak,
  kLoseAtFault,
  kStaleClock,
  kCrashInFlush,
  kHangInDisable,
  kHangWithGraphs,
  kBreakCapture,
};

// In the enum's order.
inline constexpr std::string_view kCuptiFaultNames[] = {
    "zero-times",        "wild-time",        "early-times",
    "overlapping-times", "dropped-records",  "leak",
    "lose-at-fault",     "stale-clock",      "crash-in-flush",
    "hang-in-disable",   "hang-with-graphs", "break-capture"};

// For each fault that is on, the number of records after which it begins.
struct CuptiFaults {
  // From "NAME[:RECORDS],...". Empty if that is not what it holds.
  static std::optional<CuptiFaults> Parse(const char* text) {
    CuptiFaults faults;
    while (*text != '\0') {
      const std::string_view rest = text;
      const std::string_view name = rest.substr(0, rest.find_first_of(":,"));
      const auto* known = std::ranges::find(kCuptiFaultNames, name);
      if (known == std::end(kCuptiFaultNames)) return std::nullopt;
      char* end = const_cast<char*>(text) + name.size();
      faults.after[known - kCuptiFaultNames] = *end == ':' ? std::strtoull(end + 1, &end, 10) : 0;
      if (*end != ',' && *end != '\0') return std::nullopt;
      text = *end == ',' ? end + 1 : end;
    }
    return faults;
  }

  bool Strikes(CuptiFault fault, uint64_t records) const {
    const std::optional<uint64_t>& first = after[static_cast<int>(fault)];
    return first && records >= *first;
  }

  std::optional<uint64_t> after[std::size(kCuptiFaultNames)];
};

}  // namespace gpurewind::standin
