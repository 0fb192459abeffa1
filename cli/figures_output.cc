#include "cli/figures_output.h"

#include "base/text.h"

namespace gpurewind {

Json DeviceJson(const Trace& trace, const DeviceFigures& figures) {
  const Process& process = trace.processes[figures.process];
  Json streams = Json::array();
  for (const StreamFigures& stream : figures.streams) {
    streams.push_back({{"stream", stream.stream}, {"peak_queued", stream.peak_queued}});
  }
  return {{"pid", OrNull(process.pid)},
          {"rank", OrNull(process.rank)},
          {"device", figures.device.ordinal},
          {"name", figures.device.name != 0 ? Json(trace.names[figures.device.name]) : Json()},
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

std::string FormatJson(const Json& json) {
  // In ASCII, no character of a trace can act on a terminal.
  return json.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + '\n';
}

std::string BytesOrUnknown(std::optional<int64_t> bytes) {
  return bytes ? FormatBytes(*bytes) : "unknown";
}

std::string CountOrUnknown(std::optional<int64_t> count) {
  return count ? FormatCount(*count) : "unknown";
}

}  // namespace gpurewind
