#include "trace/formats/export/named_series.h"

namespace gpurewind::inline trace::formats {

std::vector<NamedSeries> AllSeries(const Process& process, int16_t device) {
  std::vector<NamedSeries> all;
  QueueSeries queues = QueueDepth(process, device);
  all.push_back({.name = "in_flight", .series = std::move(queues.in_flight)});
  for (StreamQueue& queue : queues.streams) {
    all.push_back({.name = "queued",
                   .stream = process.streams[queue.stream].id,
                   .series = std::move(queue.queued)});
  }
  const auto add_bytes = [&](std::string_view name, std::optional<Series>& series) {
    if (series) all.push_back({.name = name, .is_bytes = true, .series = std::move(*series)});
  };
  MemorySeries memory = DeviceMemory(process, device);
  add_bytes("requested", memory.requested);
  add_bytes("allocated", memory.allocated);
  add_bytes("awaiting", memory.awaiting);
  add_bytes("reserved", memory.reserved);
  std::erase_if(all, [](const NamedSeries& named) { return named.series.times.empty(); });
  return all;
}

}  // namespace gpurewind::inline trace::formats
