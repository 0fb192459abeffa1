#include "cli/tune_command.h"

#include <fmt/format.h>

#include <algorithm>

#include "cli/output.h"
#include "cli/progress.h"
#include "cli/run_output.h"
#include "replay/diagnose/diagnose.h"
#include "replay/sim/tune.h"
#include "replay/trace/endings.h"
#include "replay/trace/text.h"

namespace gpurewind {
namespace {

constexpr size_t kRowsShown = 8;

bool Fits(const Candidate& candidate) { return candidate.what_if.run.outcome == Outcome::kFits; }

// The report's finding, if the job ran out of memory through a leak.
std::optional<std::string> FindLeak(const Trace& trace) {
  if (std::ranges::none_of(trace.processes, FatalOutOfMemory)) return std::nullopt;
  const Verdict verdict = Diagnose(trace, CheckAdvice::kNo);
  return verdict.kind == "leak" ? std::optional(verdict.cause->text) : std::nullopt;
}

std::string LeakText(const std::optional<std::string>& leak) {
  if (!leak) return "";
  return fmt::format(
      "The job leaks: {}.\nA setting or more memory only postpones the failure; gpurewind report "
      "says where to look.\n\n",
      *leak);
}

Json CandidateJson(const Trace& trace, const Candidate& candidate,
                   const std::vector<DeviceFigures>& figures) {
  Json json = RunJson(trace, candidate.what_if, figures);
  json["apply"] = candidate.apply;
  json["side_effects"] = candidate.side_effects;
  json["slowdown"] = OrNull(candidate.slowdown);
  json["headroom"] = OrNull(candidate.headroom);
  return json;
}

Json TuningJson(const Plan& plan, const Tuning& tuning, const std::optional<std::string>& leak) {
  // The search keeps only totals, so queue figures are known for the best run alone.
  std::vector<DeviceFigures> devices;
  for (const DeviceFigures& recorded : FiguresOf(*plan.trace)) {
    devices.push_back({recorded.process, recorded.device});
  }
  Json runs = Json::array();
  for (const Candidate& candidate : tuning.candidates) {
    runs.push_back(CandidateJson(*plan.trace, candidate, devices));
  }
  if (tuning.has_best) {
    const Candidate& best = tuning.candidates.front();
    const Run run = Simulate(plan, best.what_if.settings, Keep::kTraceWithoutBlocks);
    runs[0] = CandidateJson(*plan.trace, best, FiguresOf(*run.trace));
  }
  return {{"version", kJsonVersion},
          {"baseline_reproduced", OrNull(tuning.baseline.reproduced)},
          {"baseline_differences", tuning.baseline.differences},
          {"best", tuning.has_best ? runs[0] : Json()},
          {"shortfall_bytes", tuning.shortfall ? Json(tuning.shortfall->bytes) : Json()},
          {"leak", OrNull(leak)},
          {"runs", runs}};
}

std::string ApplyText(const Candidate& candidate) {
  if (candidate.apply.empty()) return "the recorded settings";
  const bool records = candidate.apply.find("gpurewind record") != std::string::npos;
  return Printable(candidate.apply) + (records ? " -- COMMAND" : "");
}

// Whether it changes all that `other` does, and more.
bool Includes(const Candidate& candidate, const Candidate& other) {
  // A bare `record` lifts the limits, which one with flags does not.
  const bool lifts_limits = other.apply.ends_with("gpurewind record");
  return (!lifts_limits && candidate.apply.starts_with(other.apply + ' ')) ||
         candidate.apply.ends_with(' ' + other.apply);
}

std::string NothingFitsText(const Tuning& tuning) {
  const size_t tried = tuning.candidates.size();
  if (tuning.candidates.front().what_if.run.outcome != Outcome::kOutOfMemory && !tuning.shortfall) {
    return fmt::format("No setting helps: the outcome is {} under the first of the {} tried.\n",
                       OutcomeText(tuning.candidates.front().what_if), tried);
  }
  std::string text = fmt::format("None of the {} settings tried fits.\n", tried);
  if (!tuning.baseline.same_outcome) return text;
  if (!tuning.shortfall) return text + "Nor does a larger card help.\n";
  return text + fmt::format("The nearest needs {} more {} memory: {}\n",
                            FormatBytes(tuning.shortfall->bytes),
                            tuning.shortfall->on_host ? "pinned" : "device",
                            ApplyText(tuning.candidates[tuning.shortfall->candidate]));
}

std::string TuningText(const Tuning& tuning) {
  const auto fitting = static_cast<size_t>(std::ranges::count_if(tuning.candidates, Fits));
  const Candidate& best = tuning.candidates.front();
  if (fitting == 0) {
    return NothingFitsText(tuning) + '\n' + BaselineText(tuning.baseline) +
           NotesText(
               {&tuning.candidates[tuning.shortfall ? tuning.shortfall->candidate : 0].what_if});
  }
  std::string text = "No advice: under the recorded settings, no model fails as the job did.\n";
  if (tuning.has_best) {
    text = best.apply.empty() ? "The recorded settings fit; nothing needs to change.\n"
                              : fmt::format("Try: {}\n", ApplyText(best));
  }
  text += fmt::format("\n{} of {} settings fit in simulation. Best first:\n\n", fitting,
                      tuning.candidates.size());

  std::vector<std::vector<std::string>> rows = {
      {"outcome", "time", "headroom", "reserved", "pinned", "setting"}};
  std::vector<const WhatIf*> shown;
  std::string side_effects;
  for (size_t i = 0; i < fitting && shown.size() < kRowsShown; ++i) {
    const Candidate& candidate = tuning.candidates[i];
    if (std::ranges::any_of(tuning.candidates.begin(), tuning.candidates.begin() + i,
                            [&](const Candidate& better) { return Includes(candidate, better); })) {
      continue;
    }
    std::string setting = ApplyText(candidate);
    for (const std::string& effect : candidate.side_effects) {
      if (side_effects.find(effect) == std::string::npos) {
        side_effects +=
            fmt::format("  [{}] {}\n", std::ranges::count(side_effects, '\n') + 1, effect);
      }
      const auto before = std::string_view(side_effects).substr(0, side_effects.find(effect));
      setting += fmt::format(" [{}]", std::ranges::count(before, '\n') + 1);
    }
    rows.push_back({OutcomeText(candidate.what_if),
                    candidate.slowdown ? fmt::format("{:.2f}x", *candidate.slowdown) : "-",
                    candidate.headroom ? FormatBytes(*candidate.headroom) : "-",
                    RangeText(candidate.what_if.spread.peak_reserved),
                    RangeText(candidate.what_if.spread.peak_pinned), setting});
    shown.push_back(&candidate.what_if);
  }
  text += FormatTableWithoutEmptyColumns(std::move(rows), "lrrrrl");
  if (!side_effects.empty()) text += "\nSide effects\n" + side_effects;
  return text + '\n' + BaselineText(tuning.baseline) + NotesText(shown);
}

}  // namespace

int RunTune(const TuneOptions& options) {
  if (const auto spelled = ParseMachine(options.machine, nullptr); !spelled.ok()) {
    return Fail(spelled.status(), kWrongUsage);
  }
  const Result<Trace> trace = OpenAndWarn(options.trace, {options.selection});
  if (!trace.ok()) return Fail(trace.status());
  const std::optional<std::string> leak = FindLeak(*trace);
  const Plan plan = MakePlan(*trace);
  const Result<Settings> base = ParseMachine(options.machine, &plan);
  const Status answerable = base.ok() ? CheckAnswerable(plan, *base) : base.status();
  if (!answerable.ok()) return Fail(About(options.trace, answerable));

  const Tuning tuning = Tune(plan, *base, ShowProgress);
  return Answer(options.json ? FormatJson(TuningJson(plan, tuning, leak))
                             : LeakText(leak) + TuningText(tuning));
}

}  // namespace gpurewind
