#include "viewer/model/marks.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "replay/trace/text.h"

namespace gpurewind {
namespace {

constexpr int32_t kOutOfMemoryStatus = 2;
constexpr int32_t kNotReadyStatus = 600;  // a query's answer, not a failure

std::string Lines(std::vector<std::string> lines) {
  std::erase(lines, "");
  return fmt::to_string(fmt::join(lines, "\n"));
}

Mark MarkOfRequest(const Names& names, const MemoryEvent& event) {
  const auto size_line = [](std::string_view words, int64_t bytes) {
    return bytes < 0 ? "" : fmt::format("{} {}", FormatBytes(bytes), words);
  };
  return {event.time, event.time, "out of memory",
          Lines({size_line("requested", event.bytes), size_line("free on the device", event.block),
                 CallSite(names, event.stack)}),
          event.bytes};
}

std::pair<MarkKind, const char*> Classify(GapKind kind) {
  switch (kind) {
    case GapKind::LostRecords:
      return {MarkKind::kLoss, "records lost"};
    case GapKind::DamagedChunk:
      return {MarkKind::kLoss, "trace damaged"};
    case GapKind::DroppedActivities:
      return {MarkKind::kLoss, "device times lost"};
    case GapKind::CutOff:
      return {MarkKind::kLoss, "trace cut off"};
    case GapKind::NoDeviceTimes:
      return {MarkKind::kBlindSpot, "no device times"};
    case GapKind::MissedCalls:
    case GapKind::UnknownEntryPoint:
      return {MarkKind::kBlindSpot, "some calls not recorded"};
    case GapKind::NoAllocatorEvents:
      return {MarkKind::kBlindSpot, "allocator not recorded"};
    case GapKind::Trimmed:
      return {MarkKind::kBlindSpot, "earlier records trimmed"};
    case GapKind::NoHostEvidence:
      return {MarkKind::kBlindSpot, "host not fully watched"};
    case GapKind::NotCaptured:
      return {MarkKind::kBlindSpot, "not captured"};
    case GapKind::MissingNode:
      return {MarkKind::kBlindSpot, "ranks not recorded"};
  }
  return {MarkKind::kLoss, "gap"};
}

bool Encloses(const Call& call, const std::vector<const MemoryEvent*>& requests) {
  const auto next = std::ranges::lower_bound(requests, call.start, {}, &MemoryEvent::time);
  return next != requests.end() && (*next)->time <= call.end;
}

}  // namespace

bool Died(const Process& process) {
  return process.signal.value_or(0) != 0 || process.exit_code.value_or(0) != 0;
}

std::string Ending(const Process& process) {
  if (process.signal.value_or(0) != 0) return "killed by " + SignalName(*process.signal);
  return process.exit_code ? fmt::format("exited with code {}", *process.exit_code) : "";
}

std::vector<const MemoryEvent*> FailedRequests(const Process& process, int16_t device) {
  const bool has_framework = HasFrameworkMemory(process, device);
  std::vector<const MemoryEvent*> requests;
  for (const MemoryEvent& event : process.memory) {
    if (event.action == MemoryAction::OutOfMemory && event.device == device &&
        CountsOnDevice(event, has_framework)) {
      requests.push_back(&event);
    }
  }
  return requests;
}

Marks::Marks(const Trace& trace, const Process& process, int16_t device, Time origin,
             Interval extent) {
  const auto place = [&](Time time) {
    return std::clamp(time, origin + extent.start, origin + extent.end) - origin;
  };
  const auto add = [&](MarkKind kind, Mark mark) {
    mark.start = place(mark.start);
    mark.end = std::max(mark.start, place(mark.end));
    lanes_[static_cast<size_t>(kind)].marks.push_back(std::move(mark));
  };

  const std::vector<const MemoryEvent*> requests = FailedRequests(process, device);
  for (const MemoryEvent* event : requests) {
    add(MarkKind::kOutOfMemory, MarkOfRequest(trace.names, *event));
  }
  if (Died(process) && process.end) {
    add(MarkKind::kDeath, {*process.end, *process.end, Ending(process), ProcessLabel(process)});
  }
  for (const Call& call : process.calls) {
    const bool is_open = call.end == kNever;
    if (!is_open && (call.status == 0 || call.status == kNotReadyStatus)) continue;
    if (call.device != device && call.device != kNoDevice) continue;
    if (call.status == kOutOfMemoryStatus && Encloses(call, requests)) continue;
    const std::string name = Printable(trace.names[call.name]);
    const std::string site = CallSite(trace.names, call.stack);
    if (is_open) {
      add(MarkKind::kOpenCall, {call.start, kNever, name + " never returned", site});
    } else {
      add(MarkKind::kFailedCall,
          {call.end, call.end, name + " failed", Lines({StatusName(call.status), site})});
    }
  }
  for (const std::vector<Gap>* gaps : {&trace.gaps, &process.gaps}) {
    for (const Gap& gap : *gaps) {
      const auto [kind, label] = Classify(gap.kind);
      const std::string count = gap.count > 0 ? FormatCount(gap.count) + " missing" : "";
      add(kind, {gap.start, gap.end, label, Lines({count, Printable(trace.names[gap.reason])})});
    }
  }

  for (size_t kind = 0; kind < kMarkKinds; ++kind) {
    MarkLane& lane = lanes_[kind];
    std::ranges::stable_sort(lane.marks, {}, &Mark::start);
    std::vector<LaneItem> items;
    items.reserve(lane.marks.size());
    for (const Mark& mark : lane.marks) {
      items.push_back({mark.start, mark.end, static_cast<Index>(items.size())});
    }
    lane.kind = static_cast<MarkKind>(kind);
    lane.lane = Lane(std::move(items));
  }
}

size_t Marks::KindsPresent() const {
  return std::ranges::count_if(lanes_, [](const MarkLane& lane) { return !lane.marks.empty(); });
}

}  // namespace gpurewind
