#include <fmt/format.h>

#include "analysis/diagnose/memory/oom_analysis.h"
#include "base/text.h"

namespace gpurewind::analysis {

void ExplainFragmentation(const OomAnalysis& facts, Verdict& verdict) {
  const OomState& memory = facts.memory;
  const PinnedHole& hole = memory.largest_hole;
  verdict.kind = VerdictKind::kFragmentation;
  verdict.cause =
      Inferred(fmt::format("{} was cached in pieces that could neither serve the request nor go "
                           "back to the driver",
                           facts.Part(*memory.cached)),
               facts.place);
  std::string largest = fmt::format("the largest hole was {}", FormatBytes(hole.bytes));
  if (hole.pinning > 0) {
    largest += fmt::format(", in a segment of {} that {} of blocks kept in place",
                           FormatBytes(hole.segment), FormatBytes(hole.pinning));
  }
  verdict.evidence.push_back(Observed(largest, facts.place));
  if (memory.usable_hole < hole.bytes) {
    verdict.evidence.push_back(
        Observed(fmt::format("it was another stream's; the request's own stream had at most {}",
                             FormatBytes(memory.usable_hole))));
  } else if (hole.bytes >= facts.request) {
    verdict.evidence.push_back(
        Inferred("the allocator's rules on rounding and splitting kept the request out of it"));
  }
  facts.ListOwners(memory.pinning_owners, "of holes around", verdict);
  if (memory.is_on_host) {
    verdict.advice.push_back(Inferred(
        "pin buffers of one size and reuse them: a cached block serves only its own size class"));
    return;
  }
  verdict.advice.push_back(
      Inferred("in the job, make long-lived tensors before the large temporary ones, and the "
               "largest first"));
}

}  // namespace gpurewind::analysis
