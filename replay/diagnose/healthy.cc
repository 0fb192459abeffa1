#include <fmt/format.h>

#include "replay/diagnose/diagnoses.h"
#include "replay/diagnose/host/origin.h"

namespace gpurewind {

std::optional<Verdict> Healthy(const Job& job) {
  if (!job.Succeeded() || HostCase(job).origin()) return std::nullopt;
  Verdict verdict{.kind = "healthy", .summary = "The job finished with exit code 0."};
  int64_t survived = 0;
  for (const Member& member : job.members) survived += member.digest.survived_memory_failures;
  if (survived > 0) {
    verdict.evidence.push_back(Observed(
        fmt::format("it went on after {} for memory", Counted(survived, "failed request"))));
  }
  return verdict;
}

}  // namespace gpurewind
