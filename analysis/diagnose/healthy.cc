#include <fmt/format.h>

#include "analysis/diagnose/diagnoses.h"
#include "analysis/diagnose/host/origin.h"
#include "analysis/diagnose/host/unrecorded.h"

namespace gpurewind::analysis {

std::optional<Verdict> Healthy(const Job& job) {
  if (!job.Succeeded() || HostCase(job).origin()) return std::nullopt;
  if (std::vector<Claim> unrecorded = UnrecordedCudaOf(job); !unrecorded.empty()) {
    return Verdict{
        .summary = "The job exited with code 0, but the trace may lack some of its CUDA work.",
        .evidence = std::move(unrecorded),
        .advice = {
            Inferred("put gpurewind record directly before the program that uses CUDA: after "
                     "any change of user or of the environment, and before any &")}};
  }
  Verdict verdict{.kind = VerdictKind::kHealthy, .summary = "The job finished with exit code 0."};
  int64_t survived = 0;
  for (const Member& member : job.members) survived += member.summary.survived_memory_failures;
  if (survived > 0) {
    verdict.evidence.push_back(Observed(
        fmt::format("it went on after {} for memory", Counted(survived, "failed request"))));
  }
  return verdict;
}

}  // namespace gpurewind::analysis
