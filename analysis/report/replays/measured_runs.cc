#include "analysis/report/replays/measured_runs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "analysis/report/replays/run_json.h"
#include "analysis/report/replays/runs.h"
#include "trace/model/labels.h"

namespace gpurewind::analysis {
namespace {

Json MeasuredJson(const replay::Plan& plan, const Comparison& run) {
  const replay::gpu::Measurement& measurement = run.measurement;
  Json json = RunJson(run.outline, measurement.measured, run.figures);
  json["engine"] = "gpu";
  for (Json& device : json["devices"]) {
    device["free_at_start"] = device["pool_peak_reserved"] = nullptr;
    for (const auto& [process, facts] : measurement.devices) {
      const Process& owner = run.outline.processes[process];
      if (device["pid"] != OrNull(owner.pid) || device["rank"] != OrNull(owner.rank) ||
          device["device"] != facts.device) {
        continue;
      }
      device["free_at_start"] = facts.free_at_start;
      if (facts.pool_peak != kUnknownSize) device["pool_peak_reserved"] = facts.pool_peak;
    }
  }
  json["host_delay_ns"] = measurement.host_delay;
  json["nccl_calls"] = measurement.nccl_calls;
  json["findings"] = Json::array();
  for (const replay::gpu::Finding& finding : measurement.findings) {
    const replay::ProcessPlan& part = plan.processes[finding.process];
    Json entry{{"kind", finding.kind}, {"text", finding.text}, {"rank", OrNull(part.process->rank)},
               {"operation", nullptr}, {"name", nullptr},      {"call_site", nullptr}};
    if (finding.work != kNoIndex) {
      const QueueEntry& work = part.order.works[finding.work];
      const Names& names = plan.trace->names;
      entry["operation"] = finding.work + 1;
      entry["name"] = KernelName(names[part.process->operations[work.first_operation].name]);
      if (work.call != kNoIndex && part.process->calls[work.call].stack != 0) {
        entry["call_site"] = CallSite(names, part.process->calls[work.call].stack);
      }
    }
    if (!finding.counts.empty()) entry["counts"] = finding.counts;
    json["findings"].push_back(std::move(entry));
  }
  json["predicted"] = RunJson(*plan.trace, run.predicted, run.predicted_figures);
  return json;
}

std::string ComparisonTable(const std::vector<Comparison>& runs) {
  std::vector<std::vector<std::string>> rows = {RunHeadings()};
  constexpr int kSettingColumns = 2;
  rows[0].insert(rows[0].begin() + kSettingColumns, "engine");
  rows[0].insert(rows[0].end(), {"error", "driver's pool"});
  for (const Comparison& run : runs) {
    const replay::Run& predicted = run.predicted.run;
    const replay::Run& measured = run.measurement.measured.run;
    std::string error = "-";
    if (predicted.drained && measured.drained > 0) {
      error = fmt::format("{:+.1f}%",
                          100 * static_cast<double>(*predicted.drained - *measured.drained) /
                              static_cast<double>(*measured.drained));
    }
    int64_t pool = kUnknownSize;
    for (const replay::gpu::MeasuredDevice& device : run.measurement.devices) {
      pool = std::max(pool, device.facts.pool_peak);
    }
    rows.push_back(RunRow(run.predicted, run.predicted_figures));
    rows.back().insert(rows.back().begin() + kSettingColumns, "predicted");
    rows.back().insert(rows.back().end(), {error, "-"});
    rows.push_back(RunRow(run.measurement.measured, run.figures));
    rows.back().insert(rows.back().begin() + kSettingColumns, "measured");
    rows.back().insert(rows.back().end(), {"-", pool != kUnknownSize ? FormatBytes(pool) : "-"});
  }
  return FormatTableWithoutEmptyColumns(std::move(rows), "llllrrrrrrrr");
}

std::vector<std::string> FindingLines(const replay::Plan& plan,
                                      const replay::gpu::Measurement& measurement) {
  std::vector<std::string> lines;
  for (const replay::gpu::Finding& finding : measurement.findings) {
    const Process& process = *plan.processes[finding.process].process;
    lines.push_back((process.rank ? ProcessLabel(process) + ": " : "") + Printable(finding.text));
  }
  if (measurement.nccl_calls > 0) {
    lines.push_back(FormatCount(measurement.nccl_calls) + " collectives went through NCCL");
  }
  return lines;
}

std::string FindingsText(const replay::Plan& plan, const std::vector<Comparison>& runs) {
  const auto section = [](const std::string& heading, const std::vector<std::string>& lines) {
    return lines.empty() ? ""
                         : fmt::format("{}:\n  - {}.\n\n", heading, fmt::join(lines, ".\n  - "));
  };
  std::vector<std::string> common = FindingLines(plan, runs.at(0).measurement);
  for (const Comparison& run : runs) {
    const std::vector<std::string> own = FindingLines(plan, run.measurement);
    std::erase_if(common, [&](const auto& line) { return std::ranges::count(own, line) == 0; });
  }
  std::string text = section(runs.size() == 1 ? "Found" : "Found in every run", common);
  for (const Comparison& run : runs) {
    std::vector<std::string> own = FindingLines(plan, run.measurement);
    std::erase_if(own, [&](const auto& line) { return std::ranges::count(common, line) > 0; });
    text += section(
        fmt::format("Found with limit {} and allocator {}",
                    LimitsText(run.predicted.settings.limits), Printable(run.predicted.allocator)),
        own);
  }
  return text;
}

}  // namespace

Comparison::Comparison(const replay::WhatIf& prediction,
                       const std::vector<DeviceStats>& prediction_figures,
                       replay::gpu::Measurement measured)
    : predicted(prediction),
      predicted_figures(prediction_figures),
      measurement(std::move(measured)),
      outline(std::exchange(measurement.measured.run.trace, std::nullopt).value()) {
  figures = DeviceStatsOf(outline);
  for (Events& events : outline.processes) events = {};
}

std::string MeasuredToText(const replay::Plan& plan, const replay::Baseline& baseline,
                           const std::vector<Comparison>& runs) {
  std::set<std::string> names;
  std::vector<const replay::WhatIf*> shown;
  for (const Comparison& run : runs) {
    shown.push_back(&run.measurement.measured);
    for (const replay::gpu::MeasuredDevice& device : run.measurement.devices) {
      names.insert(Printable(device.facts.name));
    }
  }
  return fmt::format(
      "Peaks on the fullest device, as simulated and as measured on {}:\n\n{}\n{}{}{}",
      fmt::join(names, " and "), ComparisonTable(runs), FindingsText(plan, runs),
      BaselineText(baseline), NotesText(shown));
}

std::string MeasuredToJson(const replay::Plan& plan, const replay::Baseline& baseline,
                           const std::vector<Comparison>& runs) {
  Json all = Json::array();
  for (const Comparison& run : runs) all.push_back(MeasuredJson(plan, run));
  return FormatJson(ReplayJson(baseline, std::move(all)));
}

}  // namespace gpurewind::analysis
