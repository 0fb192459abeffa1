#include "cli/commands/gpu_command.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "cli/output.h"
#include "cli/progress.h"
#include "cli/run_output.h"
#include "replay/gpu/gpu_replay.h"
#include "trace/formats/native/native.h"
#include "trace/model/labels.h"

namespace gpurewind {
namespace {

// A replay takes as long as the job did, so one that will take longer than this says so.
constexpr Time kLongRun = 10'000'000'000;

// Ranks read the trace and simulate it before they meet.
constexpr Time kTimeToMeet = 120'000'000'000;

struct Comparison {
  const WhatIf& predicted;
  const std::vector<DeviceFigures>& predicted_figures;
  gpu::Measurement measurement;
  std::vector<DeviceFigures> figures;
  Json json;  // of the measured run, made while its trace was there
};

// Equal on ranks that were asked for the same.
std::string DescribeTask(const ReplayOptions& options, const Plan& plan,
                         const std::vector<WhatIf>& predictions) {
  std::string task = fmt::format("{} {}\n", options.gpu.kernels, options.gpu.sync_each);
  for (const ProcessPlan& process : plan.processes) {
    task += fmt::format("{} {}\n", process.host.step_count, process.host.last - process.host.start);
  }
  for (const WhatIf& prediction : predictions) {
    Facts facts;
    StoreSettings(prediction.settings, facts);
    task += fmt::format("{} {}\n", prediction.allocator, facts);
  }
  return task;
}

Json MeasuredJson(const Plan& plan, const Comparison& run) {
  const gpu::Measurement& measurement = run.measurement;
  const Trace& trace = *measurement.measured.run.trace;
  Json json = RunJson(trace, measurement.measured, run.figures);
  json["engine"] = "gpu";
  for (size_t i = 0; i < run.figures.size(); ++i) {
    Json& device = json["devices"][i];
    device["free_at_start"] = device["pool_peak_reserved"] = nullptr;
    for (const auto& [process, facts] : measurement.devices) {
      if (process != run.figures[i].process || facts.device != run.figures[i].device.ordinal)
        continue;
      device["free_at_start"] = facts.free_at_start;
      if (facts.pool_peak != kUnknownSize) device["pool_peak_reserved"] = facts.pool_peak;
    }
  }
  json["host_delay_ns"] = measurement.host_delay;
  json["nccl_calls"] = measurement.nccl_calls;
  json["findings"] = Json::array();
  for (const gpu::Finding& finding : measurement.findings) {
    const ProcessPlan& part = plan.processes[finding.process];
    Json entry{{"kind", finding.kind}, {"text", finding.text}, {"rank", OrNull(part.process->rank)},
               {"operation", nullptr}, {"name", nullptr},      {"call_site", nullptr}};
    if (finding.work != kNoIndex) {
      const Work& work = part.order.works[finding.work];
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
    const Run& predicted = run.predicted.run;
    const Run& measured = run.measurement.measured.run;
    std::string error = "-";
    if (predicted.drained && measured.drained > 0) {
      error = fmt::format("{:+.1f}%",
                          100 * static_cast<double>(*predicted.drained - *measured.drained) /
                              static_cast<double>(*measured.drained));
    }
    int64_t pool = kUnknownSize;
    for (const gpu::MeasuredDevice& device : run.measurement.devices) {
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

std::vector<std::string> FindingLines(const Plan& plan, const gpu::Measurement& measurement) {
  std::vector<std::string> lines;
  for (const gpu::Finding& finding : measurement.findings) {
    const Process& process = *plan.processes[finding.process].process;
    lines.push_back((process.rank ? ProcessLabel(process) + ": " : "") + Printable(finding.text));
  }
  if (measurement.nccl_calls > 0) {
    lines.push_back(FormatCount(measurement.nccl_calls) + " collectives went through NCCL");
  }
  return lines;
}

std::string FindingsText(const Plan& plan, const std::vector<Comparison>& runs) {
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

std::string ResultText(const Plan& plan, const Baseline& baseline,
                       const std::vector<Comparison>& runs) {
  std::set<std::string> names;
  std::vector<const WhatIf*> shown;
  for (const Comparison& run : runs) {
    shown.push_back(&run.measurement.measured);
    for (const gpu::MeasuredDevice& device : run.measurement.devices) {
      names.insert(Printable(device.facts.name));
    }
  }
  return fmt::format(
      "Peaks on the fullest device, as simulated and as measured on {}:\n\n{}\n{}{}{}",
      fmt::join(names, " and "), ComparisonTable(runs), FindingsText(plan, runs),
      BaselineText(baseline), NotesText(shown));
}

Result<std::unique_ptr<gpu::Rendezvous>> JoinPeers(const ReplayOptions& options, const Plan& plan,
                                                   const std::vector<WhatIf>& predictions) {
  const std::optional<gpu::Launcher> launcher = gpu::FindLauncher();
  if (!launcher) return std::unique_ptr<gpu::Rendezvous>();
  if (const Status fits = gpu::CheckRanks(plan, *launcher); !fits.ok()) {
    return About(options.trace, fits);
  }
  const Time patience = options.gpu.deadline ? static_cast<Time>(*options.gpu.deadline * 1e9) : 0;
  return gpu::Rendezvous::Join(options.gpu.rendezvous.empty() ? "." : options.gpu.rendezvous,
                               *launcher, DescribeTask(options, plan, predictions),
                               std::max(patience, kTimeToMeet));
}

}  // namespace

Result<int> FindGpus() {
  Result<int> count = gpu::CountGpus();
  if (count.ok()) return count;
  return Status::Error(
      fmt::format("no GPU to replay on: {}; --engine sim needs none", count.status().message()));
}

int ReplayOnGpus(const ReplayOptions& options, int gpu_count, const Plan& plan,
                 const Baseline& baseline, const std::vector<WhatIf>& predictions,
                 const std::vector<std::vector<DeviceFigures>>& predicted_figures) {
  const Result<gpu::ReplayOptions> engine = ParseGpuOptions(options.gpu, plan);
  if (!engine.ok()) return Fail(About(options.trace, engine.status()));
  const Result<std::unique_ptr<gpu::Rendezvous>> peers = JoinPeers(options, plan, predictions);
  if (!peers.ok()) return Fail(peers.status());
  const bool speaks = *peers == nullptr || (*peers)->launcher().rank == 0;

  Time expected = 0;
  for (const WhatIf& prediction : predictions) {
    expected = std::min(expected + prediction.run.drained.value_or(0), kLargestValue - 1);
  }
  if (speaks && expected > kLongRun && ContentsOf(*plan.trace).calls) {
    std::fputs(
        fmt::format("gpurewind: replaying takes at least {}\n", FormatDuration(expected)).c_str(),
        stderr);
  }

  std::vector<Comparison> runs;
  for (size_t i = 0; i < predictions.size(); ++i) {
    Result<std::optional<gpu::Measurement>> measurement =
        gpu::Replay(plan, predictions[i], gpu_count, *engine, peers->get());
    if (!measurement.ok()) {
      if (*peers != nullptr) (*peers)->GiveUp(measurement.status());
      return Fail(measurement.status());
    }
    if (!speaks) continue;
    Comparison& run =
        runs.emplace_back(predictions[i], predicted_figures[i], std::move(**measurement));
    std::optional<Trace>& trace = run.measurement.measured.run.trace;
    run.figures = FiguresOf(*trace);
    run.json = MeasuredJson(plan, run);
    if (!options.output.empty()) {
      if (const Status stored = WriteNative(*trace, options.output, options.force); !stored.ok()) {
        return Fail(stored);
      }
    }
    trace.reset();
    ShowProgress(i + 1, predictions.size());
  }
  if (!speaks) return 0;
  if (!options.json) return Answer(ResultText(plan, baseline, runs));
  Json all = Json::array();
  for (Comparison& run : runs) all.push_back(std::move(run.json));
  return Answer(FormatJson(ReplayJson(baseline, std::move(all))));
}

}  // namespace gpurewind
