#include <fmt/format.h>

#include "analysis/diagnose/diagnoses.h"
#include "analysis/diagnose/memory/oom_analysis.h"
#include "base/text.h"

namespace gpurewind::analysis {

void ExplainRunAhead(const OomAnalysis& facts, Verdict& verdict) {
  const OomState& memory = facts.memory;
  verdict.kind = VerdictKind::kRunAhead;
  verdict.cause = Inferred(
      fmt::format("the host ran ahead of the device: {} that the job had freed was still held by "
                  "queued work",
                  facts.Part(memory.awaiting)),
      facts.place);
  // The moment at which a stream reaches a pool's free follows from stream order.
  verdict.evidence.push_back((memory.failure.layer == MemoryLayer::Pool ? Inferred : Observed)(
      fmt::format("{} awaiting{}", Counted(memory.awaiting_blocks, "block"),
                  memory.in_flight
                      ? fmt::format(", and {} in flight", Counted(*memory.in_flight, "operation"))
                      : ""),
      facts.place));
  facts.ListOwners(memory.awaiting_owners, "awaiting in", verdict);
  verdict.advice.push_back(
      Inferred("in the job, wait for an earlier step's event before starting the next"));
}

// Pinned memory is the job's host memory, so the kernel often kills it before any request fails.
void NotePinnedBacklog(const Job& job, Verdict& verdict) {
  constexpr int64_t kWorthTelling = 256 << 20;
  int64_t awaiting = 0;
  for (const Member& member : job.members) {
    awaiting += std::min(member.summary.pinned_awaiting, kMaxBlock);
  }
  if (verdict.kind != VerdictKind::kHostOom || awaiting < kWorthTelling) return;
  verdict.evidence.push_back(Observed(fmt::format(
      "the host had run ahead of the device: {} of pinned memory was held by queued copies",
      FormatBytes(awaiting))));
  verdict.advice.push_back(
      Inferred("gpurewind tune --host-capacity SIZE checks by replay whether a queue limit keeps "
               "pinned memory within SIZE"));
}

}  // namespace gpurewind::analysis
