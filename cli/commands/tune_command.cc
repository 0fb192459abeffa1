#include "cli/commands/tune_command.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/advice/setting_advice.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/run_output.h"
#include "replay/what_if/setting_change.h"
#include "base/text.h"

namespace gpurewind {
namespace {

constexpr size_t kRowsShown = 8;

Json CandidateJson(const Trace& trace, const Candidate& candidate,
                   const std::vector<DeviceFigures>& figures) {
  Json json = RunJson(trace, candidate.what_if, figures);
  json["apply"] = candidate.apply;
  json["side_effects"] = candidate.side_effects;
  json["slowdown"] = OrNull(candidate.slowdown);
  json["headroom"] = OrNull(candidate.headroom);
  json["offered"] = candidate.is_offered;
  return json;
}

Json TuningJson(const Plan& plan, const Prospect& prospect, const Advice& advice) {
  const Tuning& tuning = advice.tuning;
  // The search keeps only totals, so queue figures are known for the best run alone.
  std::vector<DeviceFigures> devices;
  for (const DeviceFigures& recorded : FiguresOf(*plan.trace)) {
    devices.push_back({recorded.process, recorded.device});
  }
  Json runs = Json::array();
  for (const Candidate& candidate : tuning.candidates) {
    runs.push_back(CandidateJson(*plan.trace, candidate, devices));
  }
  if (const Candidate* best = advice.best()) {
    const Run run = Simulate(plan, best->what_if.settings, Keep::kTraceWithoutBlocks);
    runs[0] = CandidateJson(*plan.trace, *best, FiguresOf(*run.trace));
  }
  return {{"version", kJsonVersion},
          {"baseline_reproduced", OrNull(tuning.baseline.reproduced)},
          {"baseline_differences", tuning.baseline.differences},
          {"best", advice.best() ? runs[0] : Json()},
          {"no_setting", advice.best() ? Json() : Json(advice.why_none)},
          {"shortfall_bytes", advice.shortfall ? Json(advice.shortfall->bytes) : Json()},
          {"leak", OrNull(prospect.leak)},
          {"runs", runs}};
}

std::string ApplyText(const Candidate& candidate) {
  return candidate.apply.empty() ? "the recorded settings" : WithCommand(candidate.apply);
}

// Whether it changes all that `other` does, and more.
bool Includes(const Candidate& candidate, const Candidate& other) {
  return candidate.apply.starts_with(other.apply + ' ') ||
         candidate.apply.ends_with(' ' + other.apply);
}

std::string NoAdviceText(const Prospect& prospect, const Advice& advice) {
  std::string text = prospect.leak ? fmt::format("The job leaks: {}.\n", *prospect.leak) : "";
  text += fmt::format("No setting is offered: {}.\n", advice.why_none);
  if (!prospect.obstacle.empty()) return text + "gpurewind report says what the trace does show.\n";
  const std::optional<Shortfall>& shortfall = advice.shortfall;
  const Candidate& nearest = advice.tuning.candidates[shortfall ? shortfall->candidate : 0];
  if (shortfall) {
    text += fmt::format("The nearest needs {} more {} memory: {}\n", FormatBytes(shortfall->bytes),
                        shortfall->on_host ? "pinned" : "device", ApplyText(nearest));
  }
  return text + '\n' + BaselineText(advice.tuning.baseline) + NotesText({&nearest.what_if});
}

std::string AdviceText(const Advice& advice) {
  const Tuning& tuning = advice.tuning;
  const Candidate& best = *advice.best();
  std::string text = best.apply.empty() ? "The recorded settings fit; nothing needs to change.\n"
                                        : fmt::format("Try: {}\n", ApplyText(best));
  text += fmt::format("\n{} of {} settings are expected to fit, by simulation. Best first:\n\n",
                      advice.offered, tuning.candidates.size());

  std::vector<std::vector<std::string>> rows = {
      {"outcome", "time", "headroom", "reserved", "pinned", "setting"}};
  std::vector<const WhatIf*> shown;
  std::string side_effects;
  for (size_t i = 0; i < advice.offered && shown.size() < kRowsShown; ++i) {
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
  const Prospect prospect = ProspectOf(*trace);
  const Plan plan = MakePlan(*trace);
  const Result<Settings> base = ParseMachine(options.machine, &plan);
  const Status answerable = base.ok() ? CheckAnswerable(plan, *base) : base.status();
  if (!answerable.ok()) return Fail(About(options.trace, answerable));

  const Advice advice = Advise(plan, *base, prospect, ShowProgress);
  if (options.json) return Answer(FormatJson(TuningJson(plan, prospect, advice)));
  return Answer(advice.best() ? AdviceText(advice) : NoAdviceText(prospect, advice));
}

}  // namespace gpurewind
