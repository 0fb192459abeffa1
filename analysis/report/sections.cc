#include "analysis/report/sections.h"

#include <fmt/format.h>

#include "base/text.h"

namespace gpurewind::analysis {

std::vector<ClaimSection> SectionsOf(const Verdict& verdict) {
  return {{Section::kFallout, "fallout", "Fallout", verdict.fallout},
          {Section::kCause, "cause", "Cause",
           verdict.cause ? std::span(&*verdict.cause, 1) : std::span<const Claim>()},
          {Section::kEvidence, "evidence", "Evidence", verdict.evidence},
          {Section::kAgainst, "against", "Against other causes", verdict.against},
          {Section::kAdvice, "advice", "What to try", verdict.advice}};
}

std::string KindAndCulprits(const Verdict& verdict) {
  if (verdict.ranks.empty()) return std::string(NameOf(verdict.kind));
  return fmt::format("{} ({})", NameOf(verdict.kind),
                     RankList({verdict.ranks.begin(), verdict.ranks.end()}));
}

std::string AttemptLine(const Verdict& attempt) {
  return fmt::format("{}: {}. {}", attempt.attempt, NameOf(attempt.kind), attempt.summary);
}

}  // namespace gpurewind::analysis
