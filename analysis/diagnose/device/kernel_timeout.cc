#include <fmt/format.h>

#include <algorithm>

#include "analysis/diagnose/device/faults.h"
#include "analysis/diagnose/device/thresholds.h"
#include "analysis/diagnose/diagnoses.h"
#include "analysis/diagnose/ranks/late_ranks.h"
#include "trace/derived/device_stats.h"
#include "trace/model/labels.h"

namespace gpurewind::analysis {
namespace {

constexpr size_t kMaxWaitersShown = 4;

// The error may be noticed long after the kernel was stopped, when the late rank has come at last.
// This is the moment just before it came.
Time LastMomentOfWaiting(const Waits& waits, const Wait& wait) {
  Time last = 0;
  for (const Peer& peer : waits.PeersOf(*wait.waiter, wait.entry->communicator)) {
    const TailEntry* theirs = waits.Counterpart(*wait.waiter, *wait.entry, peer);
    if (theirs != nullptr) last = std::max(last, theirs->time);
  }
  return wait.absent.empty() && last - wait.since >= kMinKernelLimit ? last - 1 : waits.moment();
}

// False if the member was not waiting for anyone.
bool ExplainWait(const Job& job, const Member& member, Time noticed, Verdict& verdict) {
  const Waits when_noticed(job, noticed);
  const Wait* noticed_wait = when_noticed.Of(member);
  if (noticed_wait == nullptr) return false;
  const Waits waits(job, LastMomentOfWaiting(when_noticed, *noticed_wait));
  const Wait* wait = waits.Of(member);
  if (wait == nullptr || wait->waits_for_nobody() ||
      waits.moment() - wait->since < kMinKernelLimit) {
    return false;
  }
  verdict.tells_of_waits = true;
  const std::string where = waits.Describe(member, *wait->entry);
  const std::vector<const Member*> late = waits.Culprits(wait);
  // Its own kernel, ahead of the collective, may be the one that ran too long. The start may also
  // just be unknown, so that takes a long wait, or a late rank that met the limit too.
  const bool has_other_suspect =
      wait->entry->started == kNever && ((member.summary.collectives->knows_starts &&
                                          waits.moment() - wait->since > kCuptiFlushDelay) ||
                                         std::ranges::any_of(late, [](const Member* other) {
                                           return other->summary.first_fault.has_value();
                                         }));
  if (late.empty() || has_other_suspect) {
    std::ranges::move(waits.Lines(late, kMaxWaitersShown), std::back_inserter(verdict.evidence));
    verdict.evidence.push_back(
        Inferred(has_other_suspect
                     ? "its collective is not known to have started, so the wait may be innocent"
                     : "the trace does not show a rank that was late"));
    ListSuspects(job, member, verdict);
    return true;
  }
  verdict.ranks = Waits::RanksOf(late);
  verdict.cause = Inferred(
      fmt::format(
          "{} came late to {}; a collective's kernel spins on the device while it waits, and "
          "this device limits a kernel's time",
          Waits::Labels(late), where),
      late.front()->At(wait->since));
  verdict.fallout = waits.Lines(late, kMaxWaitersShown);
  std::ranges::move(DescribeLateRanks(job, waits, late, wait->since),
                    std::back_inserter(verdict.evidence));
  verdict.figures.push_back({"waited_ns", waits.moment() - wait->since});
  verdict.advice.push_back(Inferred(
      "let the other ranks wait for that work on the host, in a barrier of a gloo group, or "
      "move it off the training thread"));
  return true;
}

}  // namespace

std::optional<Verdict> KernelTimeout(const Job& job) {
  const Member* first = FirstToFault(job);
  if (first == nullptr || first->summary.first_fault->status != kLaunchTimeout) return std::nullopt;
  const Call& call = *first->summary.first_fault;
  const Names& names = job.trace.names;
  Verdict verdict{
      .kind = VerdictKind::kKernelTimeout,
      .summary = fmt::format("A kernel of {} ran past its device's time limit.", first->Label()),
      .place = first->At(call)};
  verdict.evidence = {
      Observed(fmt::format("{} returned {}", job.Describe(*first, call), StatusName(call.status)),
               verdict.place)};
  verdict.figures = {{"status", int64_t{call.status}}};
  if (!ExplainWait(job, *first, call.end, verdict)) {
    verdict.ranks = first->Ranks();
    verdict.cause = Inferred("one of its own kernels ran too long", verdict.place);
    ListSuspects(job, *first, verdict);
    verdict.advice.push_back(Inferred("split that kernel's work into shorter launches"));
  }
  verdict.against.push_back(
      Inferred(fmt::format("the call{}: it only noticed the error of an earlier kernel",
                           call.stack != 0 ? AtSite(names, call.stack) : " that returned it")));
  verdict.advice.push_back(
      Inferred("or use a device with no time limit; one that drives a display usually has one"));
  return verdict;
}

}  // namespace gpurewind::analysis
