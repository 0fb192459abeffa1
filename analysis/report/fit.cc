#include "analysis/report/fit.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "analysis/report/json_values.h"
#include "analysis/report/sections.h"
#include "base/text.h"
#include "schema/scopes/phases.h"

namespace gpurewind::analysis {
namespace {

constexpr size_t kModulesInText = 5;
constexpr size_t kLinesInText = 8;

std::string_view OutcomeOf(const SizeFit& run) {
  return !run.fits ? "may or may not fit" : *run.fits ? "fits" : "does not fit";
}

// "bs=12", or "size 12".
std::string SizeText(const Fit& fit, int64_t size) {
  return fit.runs.empty() ? "size " + FormatCount(size) : fmt::format("{}={}", fit.size_name, size);
}

std::string SettingText(const SizeFit& run) {
  return run.setting ? fmt::format("It would with {}\n", replay::ApplyLine(*run.setting)) : "";
}

std::string SearchHeadline(const Fit& fit) {
  const std::string capacity = FormatBytes(fit.capacity.value());
  if (!fit.largest) {
    return fmt::format("No size is sure to fit in {}: {} {}.\n{}", capacity,
                       SizeText(fit, fit.answer.size.value()), OutcomeOf(fit.answer),
                       SettingText(fit.answer));
  }
  std::string text = fmt::format("The largest {} that fits in {} is {}.", fit.size_name, capacity,
                                 FormatCount(*fit.largest));
  if (fit.answer.size != fit.largest) {
    return fmt::format("Size {} {}. {}\n", FormatCount(fit.answer.size.value()),
                       OutcomeOf(fit.answer), text);
  }
  const auto next = std::ranges::find(fit.runs, *fit.largest + 1, &SizeFit::size);
  if (next == fit.runs.end())
    return text + (fit.runs.empty() ? "\n" : " No larger one was asked for.\n");
  return fmt::format("{}\n{} {}{}{}.\n{}", text, SizeText(fit, *fit.largest + 1), OutcomeOf(*next),
                     next->fits ? "" : ": ",
                     next->fits ? "" : fmt::to_string(fmt::join(next->doubts, "; ")),
                     SettingText(*next));
}

std::string Headline(const Fit& fit) {
  if (!fit.capacity) return "";
  if (fit.looked_for_largest) return SearchHeadline(fit);
  return fmt::format("The job {} in {}.\n{}", OutcomeOf(fit.answer), FormatBytes(*fit.capacity),
                     SettingText(fit.answer));
}

std::vector<std::string_view> PhaseWords(const SizeFit& run) {
  std::vector<std::string_view> words;
  std::ranges::transform(run.phases, std::back_inserter(words), schema::WordFor);
  return words;
}

std::string PeakText(const Fit& fit) {
  const SizeFit& answer = fit.answer;
  if (!answer.peak) return "";
  const std::string least = FormatBytes(answer.peak->range.first);
  const std::string most = FormatBytes(answer.peak->range.second);
  std::string text =
      fmt::format("{}{}, with no limit on memory: {} requested, {} reserved{}\n",
                  fit.runs.empty()    ? "Predicted peak"
                  : answer.has_failed ? "Peak on the stand-in so far"
                                      : "Peak on the stand-in",
                  answer.size ? " at " + SizeText(fit, *answer.size) : "",
                  FormatBytes(answer.peak->peak_requested), FormatBytes(answer.peak->peak_reserved),
                  least == most ? "" : fmt::format(" ({} to {})", least, most));
  std::vector<std::vector<std::string>> rows;
  if (const std::optional<RoleBreakdown>& roles = answer.peak->roles) {
    rows.push_back({"by role", RolesLine(roles, fit.infers_roles)});
    std::vector<std::string> modules;
    for (const auto& [name, bytes] : roles->modules | std::views::take(kModulesInText)) {
      modules.push_back(Printable(name) + ' ' + FormatBytes(bytes));
    }
    if (!modules.empty()) rows.push_back({"by module", fmt::to_string(fmt::join(modules, ", "))});
  }
  if (!fit.runs.empty()) {
    rows.push_back({"seen", fmt::format("{}{}{}", Counted(answer.steps, "step"),
                                        answer.phases.empty() ? "" : ": ",
                                        fmt::join(PhaseWords(answer), ", "))});
  }
  return text + FormatTable(rows, "ll", "  ");
}

std::string ListText(std::string_view title, const std::vector<std::string>& items, size_t most) {
  std::string text = items.empty() ? "" : fmt::format("\n{}\n", title);
  for (const std::string& item : items | std::views::take(most)) text += "  - " + item + '\n';
  if (items.size() > most) text += fmt::format("  - and {} more\n", items.size() - most);
  return text;
}

Json RunJson(const SizeFit& run) {
  const std::optional<replay::Prediction>& peak = run.peak;
  return {{"at", OrNull(run.size)},
          {"fits", OrNull(run.fits)},
          {"peak_requested", peak ? Json(peak->peak_requested) : Json()},
          {"peak_reserved", peak ? Json(peak->peak_reserved) : Json()},
          {"range", peak ? Json{peak->range.first, peak->range.second} : Json()},
          {"doubts", run.doubts},
          {"setting", run.setting ? Json(replay::ApplyLine(*run.setting)) : Json()}};
}

}  // namespace

std::string RunLine(const SizeFit& run, std::string_view size_name) {
  return fmt::format(
      "{}={} {}{}", size_name, run.size.value(), OutcomeOf(run),
      run.peak ? ": " + FormatBytes(run.peak->peak_reserved) + " reserved with no limit" : "");
}

std::string FitToText(const Fit& fit) {
  const SizeFit& answer = fit.answer;
  std::string text = Headline(fit);
  for (const std::string& doubt : answer.doubts) {
    text += fmt::format("{}: {}.\n", answer.fits == false ? "It may need more yet" : "Not known",
                        doubt);
  }
  return text + PeakText(fit) +
         ListText("The end of its standard error", answer.last_lines, answer.last_lines.size()) +
         ListText("These lines read a value that no kernel computed", answer.uncomputed,
                  kLinesInText) +
         ListText("This assumes that", answer.assumptions, answer.assumptions.size());
}

std::string FitToJson(const Fit& fit) {
  const SizeFit& answer = fit.answer;
  const std::optional<RoleBreakdown> roles = answer.peak ? answer.peak->roles : std::nullopt;
  Json json = {{"version", kJsonVersion}, {"capacity", OrNull(fit.capacity)}};
  json.update(RunJson(answer));
  json.update(Json{{"roles", RolesJson(roles)},
                   {"modules", ModulesJson(roles)},
                   {"largest", OrNull(fit.largest)},
                   {"steps", fit.runs.empty() ? Json() : Json(answer.steps)},
                   {"phases", PhaseWords(answer)},
                   {"assumes", answer.assumptions},
                   {"uncomputed", answer.uncomputed},
                   {"runs", Json::array()}});
  for (const SizeFit& run : fit.runs) json["runs"].push_back(RunJson(run));
  return FormatJson(json);
}

}  // namespace gpurewind::analysis
