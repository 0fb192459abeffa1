#include "replay/diagnose/diagnose.h"

#include <algorithm>

#include "replay/diagnose/diagnoses.h"
#include "replay/diagnose/fallout.h"

namespace gpurewind {
namespace {

// Clocks of two machines are trusted no closer than this.
constexpr Time kClockDoubt = 1'000'000'000;

enum class Priority {
  // It also goes before those above it, if it came earlier and in another process.
  kByTime,
  // Only if none above it applies. A hang begins before anyone can see it, so its time says little.
  kByOrder,
};

struct Entry {
  Diagnosis diagnosis;
  Priority priority;
};

// Causes come before their effects.
// clang-format off
constexpr Entry kDiagnoses[] = {
    {OutOfMemory, Priority::kByTime},
    {CollectiveMismatch, Priority::kByOrder},
    {DeviceFault, Priority::kByTime},
    {KernelTimeout, Priority::kByTime},
    {LibraryWorkspace, Priority::kByTime},
    {MissingRank, Priority::kByOrder},
    {HostOom, Priority::kByTime},
    {ShmFull, Priority::kByTime},
    {ForkAfterInit, Priority::kByTime},
    {Killed, Priority::kByTime},
    {HostError, Priority::kByTime},
    {HostHang, Priority::kByOrder},
    {Healthy, Priority::kByOrder},
};
// clang-format on

bool CameEarlier(const Trace& trace, const Place& one, const Place& other) {
  if (!one.time || !other.time || one.process == other.process || one.process == kNoIndex ||
      other.process == kNoIndex) {
    return false;
  }
  const bool share_clock = trace.processes[one.process].host == trace.processes[other.process].host;
  return *one.time < *other.time - (share_clock ? 0 : kClockDoubt);
}

Verdict DiagnoseAttempt(const Job& job) {
  std::optional<Verdict> first;
  for (const auto& [diagnosis, priority] : kDiagnoses) {
    if (first && priority == Priority::kByOrder) continue;
    std::optional<Verdict> verdict = diagnosis(job);
    if (verdict && (!first || CameEarlier(job.trace, verdict->place, first->place))) {
      first = std::move(verdict);
    }
  }
  if (!first) first = Unknown(job);
  if (first->kind != "healthy") {
    NoteRejectedCalls(job, *first);
    NoteWaits(job, *first);
    AddFallout(job, *first);
  }
  return *std::move(first);
}

}  // namespace

Verdict Diagnose(const Trace& trace, CheckAdvice check) {
  std::vector<Digest> digests;
  digests.reserve(trace.processes.size());
  for (const Process& process : trace.processes) digests.push_back(DigestOf(trace, process));
  return Diagnose(trace, digests, check);
}

Verdict Diagnose(const Trace& trace, std::span<const Digest> digests, CheckAdvice check) {
  Job job{.trace = trace, .may_replay = check == CheckAdvice::kByReplay};
  for (Index index = 0; index < trace.processes.size(); ++index) {
    job.members.push_back({index, trace.processes[index], digests[index]});
  }
  return DiagnoseAttempt(job);
}

}  // namespace gpurewind
