#include <fmt/format.h>

#include "analysis/diagnose/device/fault_signs.h"
#include "analysis/diagnose/diagnoses.h"
#include "trace/derived/device_stats.h"
#include "trace/model/labels.h"

namespace gpurewind::analysis {

Verdict Unknown(const Job& job) {
  Verdict verdict;
  const Member* failed = job.FirstToFail();
  if (failed == nullptr) {
    const std::string_view outcome = FactOf(job.trace.facts, kOutcomeFact);
    verdict.summary = outcome.empty() ? "The trace does not say how the job ended."
                                      : fmt::format("This is a replay, whose outcome was: {}.",
                                                    Printable(outcome));
    return verdict;
  }
  verdict.summary = fmt::format("The job failed: {} {}.", ProcessLabel(failed->process),
                                HowItEnded(failed->process));
  verdict.place = failed->At(failed->process.end);
  if (job.Succeeded())
    verdict.evidence.push_back(Observed("the job as a whole exited with code 0"));
  if (const std::optional<Call>& error = failed->summary.last_error) {
    verdict.evidence.push_back(
        Observed(fmt::format("the last CUDA error was {}, in {}", StatusName(error->status),
                             job.Describe(*failed, *error)),
                 failed->At(*error)));
  } else if (failed->summary.call_count > 0 && LostEvents(job.trace, job.processes) == 0 &&
             !HasSignOfDeviceError(job, *failed)) {
    verdict.against.push_back(Observed("none of its CUDA calls failed"));
  }
  return verdict;
}

}  // namespace gpurewind::analysis
