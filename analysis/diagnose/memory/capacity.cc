#include <fmt/format.h>

#include "analysis/diagnose/memory/oom_analysis.h"
#include "base/text.h"

namespace gpurewind::analysis {

void ExplainCapacity(const OomAnalysis& facts, Verdict& verdict) {
  const OomState& memory = facts.memory;
  verdict.kind = VerdictKind::kCapacity;
  if (facts.total && facts.request > *facts.total) {
    verdict.cause = Observed(
        fmt::format("the request alone is larger than the device's {}", FormatBytes(*facts.total)),
        facts.place);
    verdict.advice.push_back(
        Inferred("check the shape that is asked for there, or split the work"));
    return;
  }
  const bool knows_ceiling = facts.room.has_value();
  verdict.cause = Inferred(
      fmt::format("the job needs more than it can have: live data{} and the request come to {}, {}",
                  memory.graph_pools > 0 ? ", graph pools" : "", FormatBytes(facts.Demand()),
                  memory.is_on_host ? "and the host would pin no more"
                  : !knows_ceiling  ? "on a device of " + FormatBytes(facts.total.value_or(0))
                                    : fmt::format("and {} left it {}",
                                                  facts.is_limited ? "its own limit" : "the device",
                                                  FormatBytes(memory.reserved() + *facts.room))),
      facts.place);
  facts.ListOwners(memory.live_owners, "live in", verdict);
  verdict.evidence.push_back(
      Inferred("the trace ends at this request, so the job may need much more than that"));

  if (facts.is_limited) {
    verdict.advice.push_back(Inferred(fmt::format(
        "raise the job's own limit of {}: its memory fraction, or its pool's maximum size",
        FormatBytes(*memory.limit))));
  }
  verdict.advice.push_back(Inferred(
      memory.is_on_host
          ? "pin fewer or smaller buffers, or give the job more host memory"
          : fmt::format(
                "hold less at once: a smaller batch, lower precision{}; or use a larger device",
                memory.is_sharded ? " or activation checkpointing"
                                  : ", activation checkpointing or sharding")));
}

}  // namespace gpurewind::analysis
