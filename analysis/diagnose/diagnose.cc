#include "analysis/diagnose/diagnose.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "analysis/diagnose/attempt_view.h"
#include "analysis/diagnose/diagnoses.h"
#include "analysis/diagnose/fallout.h"
#include "analysis/diagnose/ranks/clock_doubt.h"
#include "trace/model/labels.h"

namespace gpurewind {
namespace {

// An attempt is copied to be replayed.
constexpr size_t kMostRowsCopied = 2'000'000;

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
  return *one.time < *other.time - ClockDoubt(trace, trace.processes[one.process],
                                              trace.processes[other.process]);
}

// It may still be why the process that took over failed.
void NoteReplaced(const Job& job, Verdict& verdict) {
  const auto replaced = std::ranges::find_if(job.members, [&](const Member& member) {
    return member.Matters() && member.index != verdict.place.process &&
           job.GotOverFailureOf(member);
  });
  if (replaced == job.members.end()) return;
  const Digest& digest = replaced->digest;
  std::string after = digest.out_of_memory ? " after it ran out of device memory" : "";
  if (digest.first_fault) after = " after " + StatusName(digest.first_fault->status);
  verdict.evidence.push_back(
      Observed(fmt::format("earlier, {} {}{}, and the job went on in another process",
                           replaced->Label(), HowItEnded(replaced->process), after),
               replaced->At(replaced->process.end)));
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
  if (!first) {
    first = Unknown(job);
    NoteHost(job, *first);
  }
  NoteReplaced(job, *first);
  if (first->kind != "healthy") {
    NoteClockDoubt(job, *first);
    NotePinnedBacklog(job, *first);
    NoteRejectedCalls(job, *first);
    NoteWaits(job, *first);
    NoteRecorder(job, *first);
    AddFallout(job, *first);
  }
  return *std::move(first);
}

// The first failure is the answer, and the other attempts are listed with it.
Verdict DiagnoseRestarted(const Job& whole, const std::set<int32_t>& attempts) {
  std::vector<Verdict> verdicts;
  std::optional<size_t> first_failure;
  for (const int32_t attempt : attempts) {
    std::vector<Member> members;
    size_t rows = 0;
    for (const Member& member : whole.members) {
      if (member.process.attempt != attempt) continue;
      members.push_back(member);
      rows += member.process.calls.size() + member.process.memory.size();
    }
    const bool may_replay = whole.may_replay && !first_failure && rows <= kMostRowsCopied;
    const Trace view = ViewOfAttempt(whole.trace, attempt, may_replay);
    verdicts.push_back(DiagnoseAttempt({view, std::move(members), may_replay}));
    verdicts.back().attempt = attempt;
    if (!first_failure && verdicts.back().kind != "healthy") first_failure = verdicts.size() - 1;
  }
  const auto chosen =
      verdicts.begin() + std::ptrdiff_t(first_failure.value_or(verdicts.size() - 1));
  Verdict verdict = std::move(*chosen);
  verdicts.erase(chosen);
  verdict.other_attempts = std::move(verdicts);
  return verdict;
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
  std::set<int32_t> attempts;
  for (const Process& process : trace.processes) attempts.insert(process.attempt);
  return attempts.size() > 1 ? DiagnoseRestarted(job, attempts) : DiagnoseAttempt(job);
}

}  // namespace gpurewind
