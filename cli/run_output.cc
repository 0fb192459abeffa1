#include "cli/run_output.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"

namespace gpurewind {
namespace {

Json LimitJson(int64_t limit) { return limit > 0 ? Json(limit) : Json(); }

Json RangeJson(const std::optional<std::pair<int64_t, int64_t>>& range) {
  return range ? Json::array({range->first, range->second}) : Json();
}

Json DevicesJson(const Trace& trace, const Run& run, std::vector<DeviceFigures> all) {
  const auto totals_of = [&](const DeviceFigures& figures) {
    return std::ranges::find_if(run.memory, [&](const SpaceTotals& space) {
      return space.process == figures.process && space.space->device == figures.device.ordinal;
    });
  };
  Json devices = Json::array();
  for (DeviceFigures& figures : all) {
    const auto space = totals_of(figures);
    const MemoryTotals* totals = space != run.memory.end() ? &space->totals : nullptr;
    if (totals != nullptr) {
      figures.allocations = totals->allocations;
      figures.peak_requested = totals->peak_requested;
      figures.peak_allocated = totals->peak_allocated;
      figures.peak_awaiting = totals->peak_awaiting;
      figures.peak_reserved = totals->peak_reserved;
    }
    Json device = DeviceJson(trace, figures);
    device["retries"] = totals ? Json(totals->retries) : Json();
    device["driver_allocations"] = totals ? Json(totals->driver_allocations) : Json();
    device["capacity"] =
        totals && totals->capacity < kLargestValue ? Json(totals->capacity) : Json();
    devices.push_back(std::move(device));
  }
  return devices;
}

}  // namespace

Json RunJson(const Trace& trace, const WhatIf& what_if, const std::vector<DeviceFigures>& figures) {
  const Run& run = what_if.run;
  const QueueLimits& limits = what_if.settings.limits;
  const SpaceTotals* failure = run.outcome == Outcome::kOutOfMemory ? run.failure() : nullptr;
  Json outcomes = Json::array();
  for (const Outcome outcome : what_if.spread.outcomes) outcomes.push_back(NameOf(outcome));
  return {{"engine", "sim"},
          {"max_inflight", LimitJson(limits.operations)},
          {"max_inflight_bytes", LimitJson(limits.bytes)},
          {"max_inflight_collectives", LimitJson(limits.collectives)},
          {"max_inflight_steps", LimitJson(limits.steps)},
          {"sync_every", LimitJson(limits.sync_every)},
          {"allocator", what_if.allocator},
          {"span_ns", OrNull(run.span)},
          {"drained_ns", OrNull(run.drained)},
          {"driver_stall_ns", run.driver_stall},
          {"outcome", NameOf(run.outcome)},
          {"failed_allocation", failure ? OrNull(failure->totals.failed_allocation) : Json()},
          {"failed_rank", failure ? OrNull(failure->rank) : Json()},
          {"failed_device",
           failure && !failure->space->is_host ? Json(failure->space->device) : Json()},
          {"failed_on_host", failure ? Json(failure->space->is_host) : Json()},
          {"peak_pinned", OrNull(run.peak_pinned())},
          {"range",
           {{"outcomes", outcomes},
            {"peak_reserved", RangeJson(what_if.spread.peak_reserved)},
            {"peak_pinned", RangeJson(what_if.spread.peak_pinned)}}},
          {"notes", what_if.caveats},
          {"devices", DevicesJson(trace, run, figures)}};
}

Json ReplayJson(const Baseline& baseline, Json runs) {
  return {{"version", kJsonVersion},
          {"baseline_reproduced", OrNull(baseline.reproduced)},
          {"baseline_differences", baseline.differences},
          {"runs", std::move(runs)}};
}

std::vector<std::string> RunHeadings() {
  return {"limit",    "allocator", "outcome", "in flight", "awaiting",
          "reserved", "pinned",    "retries", "time"};
}

std::vector<std::string> RunRow(const WhatIf& what_if, const std::vector<DeviceFigures>& figures) {
  std::optional<int64_t> in_flight;
  std::optional<int64_t> reserved;
  for (const DeviceFigures& device : figures) {
    in_flight = std::max(in_flight, device.peak_in_flight);
    reserved = std::max(reserved, device.peak_reserved);
  }
  std::optional<int64_t> awaiting;
  std::optional<int64_t> retries;
  for (const SpaceTotals& space : what_if.run.memory) {
    if (space.space->is_host) continue;
    awaiting = std::max(awaiting.value_or(0), space.totals.peak_awaiting);
    retries = retries.value_or(0) + space.totals.retries;
  }
  const bool is_modelled = what_if.spread.peak_reserved.has_value();
  return {
      LimitsText(what_if.settings.limits),
      is_modelled || reserved ? Printable(what_if.allocator) : "-",
      OutcomeText(what_if),
      in_flight ? FormatCount(*in_flight) : "-",
      awaiting ? FormatBytes(*awaiting) : "-",
      !is_modelled && reserved ? FormatBytes(*reserved) : RangeText(what_if.spread.peak_reserved),
      RangeText(what_if.spread.peak_pinned),
      retries ? FormatCount(*retries) : "-",
      what_if.run.drained ? FormatDuration(*what_if.run.drained) : "-"};
}

std::string LimitsText(const QueueLimits& limits) {
  std::vector<std::string> parts;
  if (limits.operations > 0) parts.push_back(std::to_string(limits.operations));
  if (limits.bytes > 0) parts.push_back(FormatBytes(limits.bytes));
  if (limits.collectives > 0) parts.push_back(fmt::format("{} collectives", limits.collectives));
  if (limits.steps > 0) parts.push_back(fmt::format("{} steps", limits.steps));
  if (limits.sync_every > 0) parts.push_back(fmt::format("sync every {}", limits.sync_every));
  return parts.empty() ? "none" : fmt::to_string(fmt::join(parts, ", "));
}

std::string OutcomeText(const WhatIf& what_if) {
  std::vector<std::string> parts;
  parts.reserve(what_if.spread.outcomes.size());
  for (const Outcome outcome : what_if.spread.outcomes) parts.emplace_back(NameOf(outcome));
  if (what_if.run.outcome == Outcome::kOutOfMemory && what_if.run.failure() != nullptr) {
    const SpaceTotals& failure = *what_if.run.failure();
    parts.front() += fmt::format(" at {}request {}", failure.space->is_host ? "pinned " : "",
                                 FormatCount(*failure.totals.failed_allocation + 1));
    if (failure.rank) parts.front() += fmt::format(" of rank {}", *failure.rank);
    if (!failure.rank && failure.space->device > 0) {
      parts.front() += fmt::format(" on device {}", failure.space->device);
    }
  }
  return fmt::to_string(fmt::join(parts, " or "));
}

std::string RangeText(const std::optional<std::pair<int64_t, int64_t>>& bytes) {
  if (!bytes) return "-";
  const std::string low = FormatBytes(bytes->first);
  const std::string high = FormatBytes(bytes->second);
  return low == high ? low : low + " to " + high;
}

std::string BaselineText(const Baseline& baseline) {
  if (!baseline.reproduced) return "Baseline: cannot be checked on this trace.\n";
  if (*baseline.reproduced) return "Baseline: the recorded settings reproduce the recording.\n";
  return fmt::format("Baseline: NOT reproduced, so treat these results as rough.\n  - {}\n",
                     fmt::join(baseline.differences, "\n  - "));
}

std::string NotesText(const std::vector<const WhatIf*>& what_ifs) {
  std::string text;
  const auto add = [&](std::string_view note) {
    const std::string line = fmt::format("Note: {}.\n", Printable(note));
    if (text.find(line) == std::string::npos) text += line;
  };
  for (const WhatIf* what_if : what_ifs) {
    if (what_if->run.outcome == Outcome::kFits) {
      add("\"fits\" means through the recorded end; the trace cannot say what came after");
    }
  }
  for (const WhatIf* what_if : what_ifs) std::ranges::for_each(what_if->caveats, add);
  return text;
}

}  // namespace gpurewind
