#include "analysis/diagnose/host/unrecorded.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/diagnose/host/host_evidence.h"
#include "base/lists/coverage_facts.h"
#include "base/lists/host_evidence.h"
#include "base/text.h"

namespace gpurewind::analysis {

std::vector<Claim> UnrecordedCudaOf(const Job& job) {
  std::vector<Claim> claims;
  const auto add = [&](const std::vector<Gap>& gaps) {
    for (const Gap& gap : gaps) {
      if (gap.kind != GapKind::MissedCalls) continue;
      claims.push_back(Observed(Printable(job.trace.names[gap.reason])));
    }
  };
  add(job.trace.gaps);
  std::optional<Time> last_work;
  for (const Member& member : job.members) {
    // Any other process that records misses only single calls, and its failures still show.
    if (member.summary.call_count == 0 || member.process.facts.contains(kDeepBindingFact)) {
      add(member.process.gaps);
    }
    last_work = std::max(last_work, member.summary.last_work);
  }
  if (!claims.empty() || !job.Succeeded()) return claims;

  for (const auto& [index, outside] : HostEvidenceOf(job)) {
    for (const Observation* left : outside.Seen(host::kLeftRunning)) {
      // One that ran beside the job's work, and had no part in it, is a helper such as TensorBoard.
      const Member* member = outside.MemberOf(left->pid);
      if (left->time < last_work && (member == nullptr || !member->summary.last_work)) continue;
      claims.push_back(Observed(
          fmt::format("{} was still running when the recording ended", outside.Label(left->pid)),
          outside.At(left->pid, std::nullopt)));
    }
  }
  return claims;
}

}  // namespace gpurewind::analysis
