#include "analysis/report/json_values.h"

namespace gpurewind::analysis {

Json DeviceJson(const DeviceStats& figures, std::optional<int32_t> pid, std::optional<int32_t> rank,
                const std::optional<std::string>& name) {
  Json streams = Json::array();
  for (const StreamStats& stream : figures.streams) {
    streams.push_back({{"stream", stream.stream}, {"peak_queued", stream.peak_queued}});
  }
  return {{"pid", OrNull(pid)},
          {"rank", OrNull(rank)},
          {"device", figures.device.ordinal},
          {"name", OrNull(name)},
          {"kernels", OrNull(figures.kernels)},
          {"allocations", OrNull(figures.allocations)},
          {"collectives", OrNull(figures.collectives)},
          {"steps", OrNull(figures.steps)},
          {"peak_in_flight", OrNull(figures.peak_in_flight)},
          {"peak_requested", OrNull(figures.peak_requested)},
          {"peak_allocated", OrNull(figures.peak_allocated)},
          {"peak_awaiting", OrNull(figures.peak_awaiting)},
          {"peak_reserved", OrNull(figures.peak_reserved)},
          {"estimated_operations", figures.estimated_operations},
          {"streams", streams}};
}

Json RolesJson(const std::optional<RoleBreakdown>& roles) {
  Json json;
  for (size_t role = 0; roles && role < kRoleWords.size(); ++role) {
    json[kRoleWords[role]] = roles->bytes[role];
  }
  return json;
}

std::string FormatJson(const Json& json) {
  // In ASCII, no character of a trace can act on a terminal.
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
}

Json ModulesJson(const std::optional<RoleBreakdown>& roles) {
  if (!roles) return {};
  Json modules = Json::array();
  for (const auto& [name, bytes] : roles->modules)
    modules.push_back({{"name", name}, {"bytes", bytes}});
  return modules;
}

}  // namespace gpurewind::analysis
