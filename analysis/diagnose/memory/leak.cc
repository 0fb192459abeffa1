#include <fmt/format.h>

#include "analysis/diagnose/memory/oom_analysis.h"
#include "trace/model/labels.h"

namespace gpurewind::analysis {

void ExplainLeak(const OomAnalysis& facts, Verdict& verdict) {
  const Growth& growth = facts.memory.growth;
  const bool has_site = !growth.sites.empty() && growth.sites.front().site != Site();
  verdict.kind = VerdictKind::kLeak;
  verdict.cause = Inferred(
      fmt::format("step after step left memory behind, {} in all{}", facts.Part(growth.bytes),
                  has_site ? ", most of all from " +
                                 CallSite(facts.job.trace.names, growth.sites.front().site)
                           : ""),
      facts.place);
  const Place start{facts.member.index, growth.since, kNoIndex, facts.place.device};
  if (growth.is_from_trends) {
    verdict.evidence.push_back(Observed(
        fmt::format("the least that was live rose in {} of the run's summary, over {}",
                    Counted(growth.rounds, "interval"),
                    growth.steps > 0 ? Counted(growth.steps, "step")
                                     : FormatDuration(facts.memory.failure.time - growth.since)),
        start));
  } else {
    verdict.evidence.push_back(
        {growth.has_named_steps ? Basis::kObserved : Basis::kInferred,
         fmt::format("blocks from {} of the last {}{} were still live", FormatCount(growth.rounds),
                     Counted(growth.steps, "step"),
                     growth.has_named_steps ? "" : ", as found from repetition,"),
         start});
  }
  facts.ListOwners(growth.sites, "kept in", verdict);
  verdict.figures.push_back({"leaked", growth.bytes});
  if (growth.steps > 0) {
    verdict.evidence.push_back(
        Inferred(fmt::format("that is {} a step", FormatBytes(growth.bytes / growth.steps))));
    verdict.figures.push_back({"steps", growth.steps});
  }
  if (growth.bursts > 0 && facts.memory.has_framework) {
    verdict.advice.push_back(
        Inferred(fmt::format("such blocks were freed only in bursts, {}: if no list of yours is "
                             "emptied now and then, they "
                             "sit in a reference cycle until the garbage collector comes; break "
                             "it, or call gc.collect()",
                             Counted(growth.bursts, "time"))));
    return;
  }
  verdict.advice.push_back(Inferred(
      facts.memory.has_framework
          ? "find what keeps those tensors: a kept loss or output holds its whole graph, so store "
            "item() or detach().cpu(), and evaluate under no_grad"
          : "free each step's buffers, or allocate them once and reuse them"));
}

}  // namespace gpurewind::analysis
