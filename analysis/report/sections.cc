#include "analysis/report/sections.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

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

std::string RolesLine(const std::optional<RoleBreakdown>& roles, bool is_inferred) {
  if (!roles) return "";
  constexpr size_t kModulesShown = 3;
  const int64_t largest = std::ranges::max(roles->bytes);
  const std::string unit = largest >= kGiB ? " GiB" : " MiB";
  bool has_unit = false;
  // Crumbs would read as 0.00.
  const auto matters = [&](int64_t bytes) { return bytes > 0 && bytes >= largest / 200; };
  const auto amount = [&](int64_t bytes) {
    if (largest < kMiB) return FormatBytes(bytes);
    const double number =
        static_cast<double>(bytes) / static_cast<double>(largest >= kGiB ? kGiB : kMiB);
    return fmt::format("{:.{}f}{}", number, number < 1 ? 2 : 1,
                       std::exchange(has_unit, true) ? "" : unit);
  };
  std::vector<std::string> parts;
  for (size_t role = 0; role < kRoleWords.size(); ++role) {
    if (!matters(roles->bytes[role])) continue;
    parts.push_back(fmt::format("{} {}", kRoleWords[role], amount(roles->bytes[role])));
    if (static_cast<MemoryRole>(role) != MemoryRole::kActivations) continue;
    std::vector<std::string> modules;
    for (const ModuleBytes& module : roles->activations) {
      if (modules.size() == kModulesShown || !matters(module.bytes)) break;
      modules.push_back(fmt::format("{} {}", Printable(module.name), amount(module.bytes)));
    }
    if (!modules.empty()) parts.back() += fmt::format(" ({})", fmt::join(modules, ", "));
  }
  return fmt::format("{}{}", is_inferred && !parts.empty() ? "inferred: " : "",
                     fmt::join(parts, ", "));
}

std::vector<Share> SharesToShow(const Verdict& verdict) {
  std::vector<Share> shares = verdict.breakdown;
  std::erase_if(shares,
                [](const Share& share) { return share.bytes == 0 && share.remark.empty(); });
  return shares;
}

std::string AttemptLine(const Verdict& attempt) {
  return fmt::format("{}: {}. {}", attempt.attempt, NameOf(attempt.kind), attempt.summary);
}

}  // namespace gpurewind::analysis
