#include "analysis/diagnose/ranks/job_stop.h"

#include <algorithm>
#include <csignal>

#include "analysis/diagnose/host/final_error.h"
#include "analysis/diagnose/ranks/collective_tail.h"
#include "analysis/diagnose/ranks/thresholds.h"
#include "base/lists/host_evidence.h"
#include "trace/derived/endings.h"

namespace gpurewind::analysis {
namespace {

// PyTorch's watchdog waits a minute before it ends the process, by when the late rank may have
// come.
std::optional<Time> WatchdogTimeout(const Job& job, const Member& member) {
  if (member.process.session >= job.trace.sessions.size()) return std::nullopt;
  const Names& names = job.trace.names;
  for (const Observation& seen : job.trace.sessions[member.process.session].observations) {
    if (seen.pid == member.process.pid && names[seen.name] == host::kStderrLine &&
        names[seen.text].find("Watchdog caught collective operation timeout") !=
            std::string_view::npos) {
      return seen.time;
    }
  }
  return std::nullopt;
}

// Takes in what the supervisors saw. A job that is told to end may do so in any way.
void ReadSessions(const Job& job, JobStop& stop) {
  std::set<Index> sessions;
  for (const Member& member : job.members) sessions.insert(member.process.session);
  const Time moment = stop.moment;
  for (const Index index : sessions) {
    if (index >= job.trace.sessions.size()) continue;
    bool is_stalled = false;
    for (const Observation& seen : job.trace.sessions[index].observations) {
      if (seen.time > moment) break;
      const std::string_view name = job.trace.names[seen.name];
      const bool ends_job =
          name == host::kStallKill ||
          (name == host::kSignalReceived && (seen.value == SIGTERM || seen.value == SIGINT ||
                                             seen.value == SIGHUP || seen.value == SIGQUIT));
      if (ends_job && moment - seen.time < kMaxGrace) {
        stop = {JobStop::Kind::kKilled, std::min(stop.moment, seen.time), nullptr,
                stop.had_stalled};
        break;
      }
      if (name == host::kStall || name == host::kStallEnded) is_stalled = name == host::kStall;
    }
    stop.had_stalled |= is_stalled;
  }
}

}  // namespace

std::optional<JobStop> JobStopOf(const Job& job) {
  const auto uses_nccl = [](const Member& member) { return member.summary.collectives != nullptr; };
  if (job.Succeeded() || FactOf(job.trace.facts, kOriginFact) == kReplayOrigin ||
      std::ranges::none_of(job.members, uses_nccl)) {
    return std::nullopt;
  }
  JobStop stop;
  const auto has_calls = [](const Member& member) { return member.summary.call_count > 0; };
  if (std::ranges::none_of(job.members, has_calls)) return stop;

  using Kind = JobStop::Kind;
  const auto consider = [&](Kind kind, std::optional<Time> time, const Member& member) {
    if (time && *time < stop.moment) stop = {kind, *time, &member};
  };
  for (const Member& member : job.members) {
    const ProcessInfo& process = member.process;
    if (job.GotOverFailureOf(member)) continue;
    if (uses_nccl(member) && process.exit_code != 0) {
      consider(Kind::kGaveUp, member.summary.collectives->gave_up, member);
      consider(Kind::kGaveUp, WatchdogTimeout(job, member), member);
    }
    if (Failed(process) && member.Matters()) {
      consider(WasKilledFromOutside(process) ? Kind::kKilled : Kind::kGaveUp, process.end, member);
    }
  }
  if (stop.first == nullptr) {
    stop = {Kind::kNothing, 0};
    for (const Member& member : job.members) {
      stop.moment = std::max(stop.moment, job.LastSeen(member.process.session));
    }
  }
  ReadSessions(job, stop);
  return stop;
}

bool JobStop::IsDueTo(const Job& job, std::span<const Member* const> waiters, Time since,
                      bool could_end) const {
  if (kind == Kind::kDumps || had_stalled) return true;
  const Time waited = moment - since;
  const bool first_waited = std::ranges::count(waiters, first) > 0;
  if (kind == Kind::kGaveUp) {
    if (!first_waited) return false;
    const std::optional<int32_t> signal = first->process.signal;
    const bool has_crashed = signal && *signal != SIGABRT &&
                             !WasKilledFromOutside(first->process) && first->process.end == moment;
    return !has_crashed && (!could_end || waited >= kMinTimeout) &&
           (first->summary.first_fault ||
            FinalErrorOn(job, *first, Trouble::kPeers, since) != FinalError::kNameOther);
  }
  // One process killed alone is a failure of its own, whatever the others were waiting for.
  if (first != nullptr && first->process.signal == SIGKILL && !first->process.is_job &&
      std::ranges::any_of(waiters, [&](const Member* waiter) {
        return waiter->process.end && waiter->process.signal != SIGKILL;
      })) {
    return false;
  }
  if (!could_end) return waited >= kMinTimeout;
  return waited >= kLongWait && std::ranges::all_of(waiters, [&](const Member* waiter) {
           return waited / 2 > waiter->summary.collectives->longest;
         });
}

std::string JobStop::Ending() const {
  switch (kind) {
    case Kind::kDumps:
      return "the dumps were taken";
    case Kind::kGaveUp:
      return first->Label() + " gave up";
    case Kind::kKilled:
      return "the job was ended";
    case Kind::kNothing:
      break;
  }
  return "the trace ends";
}

}  // namespace gpurewind::analysis
