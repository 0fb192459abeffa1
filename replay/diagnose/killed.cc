#include <fmt/format.h>

#include "replay/diagnose/diagnoses.h"
#include "replay/trace/endings.h"
#include "replay/trace/text.h"

namespace gpurewind {

std::optional<Verdict> Killed(const Job& job) {
  const Member* first = job.FirstToFail();
  if (first == nullptr || !WasKilledFromOutside(first->process)) return std::nullopt;
  if (job.Succeeded() && first->digest.call_count == 0) return std::nullopt;
  return Verdict{.kind = "killed",
                 .ranks = first->Ranks(),
                 .summary = fmt::format("The job failed: {} {}.", ProcessLabel(first->process),
                                        HowItEnded(first->process)),
                 .place = first->At(first->process.end),
                 .evidence = {Observed("the trace does not say who sent the signal, or why")}};
}

}  // namespace gpurewind
