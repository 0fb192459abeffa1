#include "analysis/report/replays/run_json.h"

#include <algorithm>

#include "analysis/report/replays/runs.h"
#include "pacing/limit_table.h"

namespace gpurewind::analysis {
namespace {

Json RangeJson(const std::optional<std::pair<int64_t, int64_t>>& range) {
  return range ? Json::array({range->first, range->second}) : Json();
}

Json DevicesJson(const Trace& trace, const replay::Run& run, std::vector<DeviceStats> all) {
  const auto totals_of = [&](const DeviceStats& figures) {
    return std::ranges::find_if(run.memory, [&](const replay::SpaceTotals& space) {
      return space.process == figures.process && space.space->device == figures.device.ordinal;
    });
  };
  // A device whose first request failed did nothing that its trace could show.
  for (const replay::SpaceTotals& space : run.memory) {
    const auto is_it = [&](const DeviceStats& figures) {
      return figures.process == space.process && figures.device.ordinal == space.space->device;
    };
    if (!space.totals.failed_allocation || std::ranges::any_of(all, is_it)) continue;
    for (const Device& device : trace.processes[space.process].devices) {
      if (device.ordinal == space.space->device) all.push_back({space.process, device});
    }
  }
  std::ranges::stable_sort(all, {}, &DeviceStats::process);
  Json devices = Json::array();
  for (DeviceStats& figures : all) {
    const auto space = totals_of(figures);
    const replay::MemoryTotals* totals = space != run.memory.end() ? &space->totals : nullptr;
    if (totals != nullptr) {
      figures.allocations = totals->allocations;
      figures.peak_requested = totals->peak_requested;
      figures.peak_allocated = totals->peak_allocated;
      figures.peak_awaiting = totals->peak_awaiting;
      figures.peak_reserved = totals->peak_reserved;
    }
    const Process& process = trace.processes[figures.process];
    const StringId name = figures.device.name;
    Json device =
        DeviceJson(figures, process.pid, process.rank,
                   name != 0 ? std::optional(std::string(trace.names[name])) : std::nullopt);
    device["retries"] = totals ? Json(totals->retries) : Json();
    device["driver_allocations"] = totals ? Json(totals->driver_allocations) : Json();
    device["capacity"] = totals && totals->capacity < kMaxValue ? Json(totals->capacity) : Json();
    devices.push_back(std::move(device));
  }
  return devices;
}

}  // namespace

Json RunJson(const Trace& trace, const replay::WhatIf& what_if,
             const std::vector<DeviceStats>& figures) {
  const replay::Run& run = what_if.run;
  const replay::SpaceTotals* failure =
      run.outcome == replay::Outcome::kOutOfMemory ? run.failure() : nullptr;
  Json outcomes = Json::array();
  for (const replay::Outcome outcome : what_if.spread.outcomes)
    outcomes.push_back(replay::NameOf(outcome));
  Json json = {{"engine", "sim"}};
  for (const LimitKind& kind : kLimitKinds) {
    const int64_t limit = what_if.settings.limits.*kind.member;
    json[kind.key] = limit > 0 ? Json(limit) : Json();
  }
  json.update(
      Json{{"allocator", what_if.allocator},
           {"span_ns", OrNull(run.span)},
           {"drained_ns", OrNull(run.drained)},
           {"driver_stall_ns", run.driver_stall},
           {"outcome", replay::NameOf(run.outcome)},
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
           {"devices", DevicesJson(trace, run, figures)}});
  return json;
}

Json ReplayJson(const replay::Baseline& baseline, Json runs) {
  return {{"version", kJsonVersion},
          {"baseline_reproduced", OrNull(baseline.reproduced)},
          {"baseline_differences", baseline.differences},
          {"runs", std::move(runs)}};
}

std::string RunsToJson(const Trace& trace, const replay::Baseline& baseline,
                       const std::vector<replay::WhatIf>& runs,
                       const std::vector<std::vector<DeviceStats>>& figures) {
  Json all = Json::array();
  for (size_t i = 0; i < runs.size(); ++i) all.push_back(RunJson(trace, runs[i], figures[i]));
  return FormatJson(ReplayJson(baseline, std::move(all)));
}

}  // namespace gpurewind::analysis
