#include <fmt/format.h>

#include "replay/diagnose/diagnoses.h"
#include "replay/trace/text.h"

namespace gpurewind {

std::optional<Verdict> DeviceFault(const Job& job) {
  constexpr int32_t kLaunchTimeout = 702;
  const Member* first = nullptr;
  for (const Member& member : job.members) {
    if (member.digest.first_fault &&
        (first == nullptr || member.digest.first_fault->end < first->digest.first_fault->end)) {
      first = &member;
    }
  }
  if (first == nullptr) return std::nullopt;
  const Call& call = *first->digest.first_fault;
  const bool timed_out = call.status == kLaunchTimeout;
  Verdict verdict{.kind = timed_out ? "kernel-timeout" : "device-fault", .place = first->At(call)};
  // A kernel that times out may only have been waiting for another rank.
  if (!timed_out) verdict.ranks = first->Ranks();
  verdict.summary = fmt::format("A kernel of {} {}.", ProcessLabel(first->process),
                                timed_out ? "ran past the device's time limit" : "faulted");
  verdict.evidence = {
      Observed(fmt::format("{} returned {}", job.Describe(*first, call), StatusName(call.status)),
               verdict.place),
      Inferred("such errors surface late: the cause is work issued before that call")};
  return verdict;
}

}  // namespace gpurewind
