#include "replay/diagnose/diagnoses.h"

namespace gpurewind {

std::optional<Verdict> Healthy(const Job& job) {
  const Member* failed = job.FirstToFail();
  if (!job.Succeeded() || (failed != nullptr && failed->digest.call_count > 0)) return std::nullopt;
  return Verdict{.kind = "healthy", .summary = "The job finished with exit code 0."};
}

}  // namespace gpurewind
