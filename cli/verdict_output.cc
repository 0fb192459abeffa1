#include "cli/verdict_output.h"

#include <fmt/format.h>

#include "cli/output.h"
#include "base/text.h"

namespace gpurewind {
namespace {

constexpr size_t kLineWidth = 100;
constexpr size_t kBasisWidth = 12;

// Breaks between words, so that a path or a command can still be copied.
std::string Wrapped(std::string_view text, size_t indent) {
  std::string lines;
  while (text.size() > kLineWidth - indent) {
    size_t space = text.rfind(' ', kLineWidth - indent);
    if (space == std::string_view::npos) space = text.find(' ');
    if (space == std::string_view::npos) break;
    lines += fmt::format("{}\n{:{}}", text.substr(0, space), "", indent);
    text.remove_prefix(space + 1);
  }
  return fmt::format("{}{}\n", lines, text);
}

std::string BreakdownText(const std::vector<Share>& breakdown) {
  if (breakdown.empty()) return "";
  std::vector<std::vector<std::string>> rows;
  rows.reserve(breakdown.size());
  for (const Share& share : breakdown) {
    rows.push_back({share.bytes ? fmt::format("[{}]", NameOf(share.basis)) : "", share.label,
                    BytesOrUnknown(share.bytes),
                    share.bytes ? FormatCount(*share.bytes) + " B" : "", share.remark});
  }
  return "\nMemory at the failure\n" + FormatTable(rows, "llrrl", "  ");
}

Json PlaceJson(const Trace& trace, const Place& place) {
  if (place.process == kNoIndex && !place.time) return {};
  static const Process nobody;
  const Process& process = place.process != kNoIndex ? trace.processes[place.process] : nobody;
  const bool has_stream = place.stream < process.streams.size();
  const bool has_time = place.time && !trace.facts.contains(kUntimedFact);
  return {{"pid", OrNull(process.pid)},
          {"rank", OrNull(process.rank)},
          {"time_ns", has_time ? Json(*place.time) : Json()},
          {"device", place.device != kNoDevice ? Json(place.device) : Json()},
          {"stream", has_stream ? Json(process.streams[place.stream].id) : Json()}};
}

Json FiguresJson(const Figures& figures) {
  Json json = Json::object();
  for (const Figure& figure : figures) {
    json[figure.name] = std::visit(
        []<typename T>(const T& value) {
          if constexpr (std::is_same_v<T, std::monostate>) {
            return Json();
          } else {
            return Json(value);
          }
        },
        figure.value);
  }
  return json;
}

}  // namespace

std::vector<ClaimSection> SectionsOf(const Verdict& verdict) {
  return {
      {"fallout", "Fallout", verdict.fallout},
      {"cause", "Cause", verdict.cause ? std::span(&*verdict.cause, 1) : std::span<const Claim>()},
      {"evidence", "Evidence", verdict.evidence},
      {"against", "Against other causes", verdict.against},
      {"advice", "What to try", verdict.advice}};
}

std::string KindAndCulprits(const Verdict& verdict) {
  if (verdict.ranks.empty()) return verdict.kind;
  return fmt::format("{} ({})", verdict.kind,
                     RankList({verdict.ranks.begin(), verdict.ranks.end()}));
}

std::string VerdictText(const Verdict& verdict, const std::vector<std::string>& not_covered) {
  std::string text =
      fmt::format("{}Verdict: {}\n", Wrapped(verdict.summary, 0), KindAndCulprits(verdict));
  for (const ClaimSection& section : SectionsOf(verdict)) {
    if (!section.claims.empty()) text += fmt::format("\n{}\n", section.title);
    for (const Claim& claim : section.claims) {
      text += fmt::format("  {:{}}{}", fmt::format("[{}]", NameOf(claim.basis)), kBasisWidth,
                          Wrapped(claim.text, kBasisWidth + 2));
    }
    if (section.key == std::string_view("cause")) text += BreakdownText(verdict.breakdown);
  }
  if (!not_covered.empty()) text += "\nNot covered\n";
  for (const std::string& line : not_covered) text += "  - " + Wrapped(line, 4);
  if (!verdict.other_attempts.empty()) {
    text += fmt::format("\nThat was attempt {}. The others\n", verdict.attempt);
  }
  for (const Verdict& other : verdict.other_attempts) {
    text += "  " + Wrapped(fmt::format("{}: {}. {}", other.attempt, other.kind, other.summary), 5);
  }
  return text;
}

Json VerdictJson(const Trace& trace, const Verdict& verdict) {
  Json claims = Json::array();
  for (const ClaimSection& section : SectionsOf(verdict)) {
    for (const Claim& claim : section.claims) {
      claims.push_back({{"section", section.key},
                        {"basis", NameOf(claim.basis)},
                        {"text", claim.text},
                        {"place", PlaceJson(trace, claim.place)}});
    }
  }
  Json figures = FiguresJson(verdict.figures);
  for (const auto& [name, rows] : verdict.tables) {
    figures[name] = Json::array();
    for (const Figures& row : rows) figures[name].push_back(FiguresJson(row));
  }
  Json breakdown;
  for (const Share& share : verdict.breakdown) breakdown[share.name] = OrNull(share.bytes);
  Json other_attempts = Json::array();
  for (const Verdict& other : verdict.other_attempts) {
    other_attempts.push_back(VerdictJson(trace, other));
  }
  return {{"kind", verdict.kind},
          {"ranks", verdict.ranks},
          {"summary", verdict.summary},
          {"evidence", TextsOf(verdict.evidence)},
          {"advice", TextsOf(verdict.advice)},
          {"place", PlaceJson(trace, verdict.place)},
          {"cause", verdict.cause ? Json(verdict.cause->text) : Json()},
          {"fallout", TextsOf(verdict.fallout)},
          {"against", TextsOf(verdict.against)},
          {"claims", claims},
          {"figures", figures},
          {"breakdown", breakdown},
          {"attempt", verdict.attempt},
          {"other_attempts", other_attempts}};
}

}  // namespace gpurewind
