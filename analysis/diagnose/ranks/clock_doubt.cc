#include "analysis/diagnose/ranks/clock_doubt.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "analysis/diagnose/memory/oom_state.h"
#include "analysis/diagnose/ranks/thresholds.h"
#include "base/text.h"
#include "trace/derived/clocks.h"
#include "trace/derived/endings.h"

namespace gpurewind::analysis {
namespace {

// A cause goes before its effects whatever the clocks say, so only like failures compete.
enum class Way { kOutOfMemory, kFault, kKilled, kOwnError };

std::pair<Way, std::optional<Time>> FailureOf(const Member& member) {
  const ProcessSummary& summary = member.summary;
  if (summary.out_of_memory) return {Way::kOutOfMemory, summary.out_of_memory->failure.time};
  if (summary.first_fault) return {Way::kFault, summary.first_fault->start};
  return {WasKilledFromOutside(member.process) ? Way::kKilled : Way::kOwnError, member.process.end};
}

}  // namespace

Time ClockDoubt(const TraceInfo& trace, const ProcessInfo& one, const ProcessInfo& other) {
  return ClockErrorBetween(trace, one, other).value_or(kDoubtOfUntiedClocks);
}

void NoteClockDoubt(const Job& job, Verdict& verdict) {
  const auto first = std::ranges::find(job.members, verdict.place.process, &Member::index);
  if (first == job.members.end() || !Failed(first->process) || !first->Rank()) return;
  // A verdict that blames others than the process which failed does not go by their order.
  const bool blames_first = verdict.ranks == first->Ranks();
  if (!blames_first && verdict.kind != VerdictKind::kUnknown) return;

  const auto [way, time] = FailureOf(*first);
  std::set<int32_t> ranks{*first->Rank()};
  Time largest_doubt = 0;
  for (const Member& other : job.members) {
    const auto [other_way, other_time] = FailureOf(other);
    if (!Failed(other.process) || !other.Rank() || other_way != way || !time || !other_time ||
        other.process.signal != first->process.signal || job.WasReplaced(other)) {
      continue;
    }
    const Time doubt = ClockDoubt(job.trace, first->process, other.process);
    if (doubt == 0 || std::abs(*other_time - *time) > doubt) continue;
    ranks.insert(*other.Rank());
    largest_doubt = std::max(largest_doubt, doubt);
  }
  if (ranks.size() == 1) return;
  verdict.evidence.push_back(Inferred(
      fmt::format("{} failed within their clocks' error of {}, so any of them may have been first",
                  RankList(ranks), FormatDuration(largest_doubt))));
  if (blames_first) verdict.ranks.assign(ranks.begin(), ranks.end());
}

}  // namespace gpurewind::analysis
