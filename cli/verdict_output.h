// The first screen of a report, for people and for programs.
#pragma once

#include <span>
#include <string>

#include "analysis/diagnose/verdict.h"
#include "cli/figures_output.h"

namespace gpurewind {

struct ClaimSection {
  const char* key;
  const char* title;
  std::span<const Claim> claims;
};

// In the order in which they are read. Some may be empty.
std::vector<ClaimSection> SectionsOf(const Verdict& verdict);

// "missing-rank (ranks 9, 14)".
std::string KindAndCulprits(const Verdict& verdict);

std::string VerdictText(const Verdict& verdict, const std::vector<std::string>& not_covered);
Json VerdictJson(const Trace& trace, const Verdict& verdict);

}  // namespace gpurewind
