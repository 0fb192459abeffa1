#include "analysis/report/findings.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"

namespace gpurewind::analysis {
namespace {

constexpr size_t kMaxProcessesNamed = 4;

std::optional<Finding> CaughtOom(const Job& job) {
  Finding finding{.kind = FindingKind::kCaughtOom};
  std::set<int32_t> ranks;
  int64_t failures = 0;
  for (const Member& member : job.members) {
    const int64_t own = member.summary.survived_memory_failures;
    if (own == 0) continue;
    failures += own;
    if (const std::optional<int32_t> rank = member.Rank()) ranks.insert(*rank);
    if (finding.evidence.size() == kMaxProcessesNamed) continue;
    finding.evidence.push_back(
        Observed(fmt::format("{} was refused {}", member.Label(), Counted(own, "request")),
                 member.At(std::nullopt)));
  }
  if (failures == 0) return std::nullopt;
  finding.summary =
      fmt::format("{} for memory failed, and the job went on.", Counted(failures, "request"));
  finding.ranks.assign(ranks.begin(), ranks.end());
  finding.advice.push_back(
      Inferred("unless it was searching for a size that fits, see what it skipped or slowed for"));
  return finding;
}

// Each returns nothing unless the trace shows its subject.
constexpr std::optional<Finding> (*kFinders[])(const Job&) = {CaughtOom};

}  // namespace

std::string_view NameOf(FindingKind kind) {
  switch (kind) {
    case FindingKind::kCaughtOom:
      return "caught-oom";
  }
  return "";
}

std::vector<Finding> FindingsOf(const Job& job) {
  std::vector<Finding> findings;
  for (const auto find : kFinders) {
    if (std::optional<Finding> finding = find(job)) findings.push_back(std::move(*finding));
  }
  std::ranges::stable_sort(findings, std::greater(), [](const Finding& finding) {
    return std::pair(finding.time_lost, finding.bytes);
  });
  return findings;
}

}  // namespace gpurewind::analysis
