#include "replay/gpu/process/supervision.h"

#include <fmt/format.h>
#include <sys/wait.h>

#include "base/text.h"
#include "replay/gpu/process/player.h"
#include "schema/records.h"

namespace gpurewind::replay::gpu {
namespace {

// Once a collective is known to wait for ever, only the work around it is worth waiting for.
constexpr Time kStallingDeadline = 1'000'000'000;

// For how long a sound replay may show no progress: a collective waits as long as any peer may.
Time LongestSilence(const Assignment& assignment) {
  Time longest = assignment.delay;
  for (Index index = 0; index < assignment.plan.processes.size(); ++index) {
    if (index != assignment.process && assignment.peers == nullptr) continue;
    const ProcessPlan& process = assignment.plan.processes[index];
    if (process.order.works.empty() && process.process->calls.empty()) continue;
    for (const HostActionList& thread : process.host.threads) {
      for (const HostAction& step : thread) longest = std::max({longest, step.think, step.cost});
    }
    for (Index row = 0; row < process.order.works.size(); ++row) {
      const WorkTiming work = process.TimingOf(row);
      longest = std::max<Time>({longest, work.latency, work.gap, work.duration});
    }
    for (const Interval& times : assignment.predicted.work_times[index]) {
      if (times.end != kNever) longest = std::max(longest, times.length());
    }
  }
  // A work's idle time comes on top of its duration.
  return 2 * std::min(longest, kMaxValue / 4);
}

std::string HowItEnded(int status) {
  return WIFSIGNALED(status)
             ? fmt::format("the replay's process died of {}", SignalName(WTERMSIG(status)))
             : fmt::format("the replay's process exited with code {}", WEXITSTATUS(status));
}

}  // namespace

Supervision::Child::Child(const Assignment& task)
    : assignment(task),
      journal(task.plan.processes[task.process]),
      longest_silence(LongestSilence(task)),
      process([this] { Play(assignment, journal); }) {}

bool Supervision::Child::Check() {
  const std::optional<int> status = process.Poll();
  const Phase current = journal.phase();
  if (current >= Phase::kFinished) return true;
  if (status) {
    const bool had_begun = current != Phase::kPreparing;
    journal.Enter(had_begun ? Phase::kFaulted : Phase::kFailed);
    journal.Report({had_begun ? "crash" : kErrorFinding, HowItEnded(*status), kNoIndex, had_begun});
    return true;
  }
  if (std::pair(current, journal.progress()) != std::pair(phase, progress)) {
    phase = current;
    progress = journal.progress();
    progressed_at = schema::Now();
  }
  const Time deadline = assignment.options.deadline;
  const Time patience =
      phase == Phase::kPreparing
          ? std::max(deadline, kTimeToPrepare)
          : longest_silence +
                (phase == Phase::kStalling ? std::min(deadline, kStallingDeadline) : deadline);
  if (schema::Now() - progressed_at <= patience) return false;
  if (!journal.Enter(phase == Phase::kPreparing ? Phase::kFailed : Phase::kHung)) return true;

  // The journal takes one writer's entries, so the child goes first.
  process.Kill();
  WaitUntil([this] { return process.Poll().has_value(); }, kTimeToPrepare);
  if (phase == Phase::kPreparing) {
    journal.Report({kErrorFinding, "the replay was not ready after " + FormatDuration(patience)});
  } else {
    journal.Report({kHangFinding, phase == Phase::kStalling
                                      ? "a collective waits for a rank that never makes it"
                                      : "nothing moved for " + FormatDuration(patience)});
  }
  return true;
}

Supervision::Supervision(std::span<const Assignment> assignments) {
  for (const Assignment& assignment : assignments) children_.emplace_back(assignment);
}

Status Supervision::Wait() {
  Status status;
  const auto is_over = [&] {
    bool all = true;
    for (Child& child : children_) {
      all &= child.Check();
      if (child.journal.phase() == Phase::kFailed) {
        Sink unused;
        const ProcessPlan& plan = child.assignment.plan.processes[child.assignment.process];
        const Result<Summary> summary = ReadJournal(child.journal.bytes(), plan, unused);
        status = summary.ok() ? Status::Error(summary->findings.back().text) : summary.status();
      } else if (child.assignment.peers != nullptr) {
        status = child.assignment.peers->CheckPeers();
      }
      if (!status.ok()) return true;
    }
    return all;
  };
  WaitUntil(is_over, kNever);
  if (status.ok()) return status;
  for (Child& child : children_) child.process.Kill();
  return status;
}

}  // namespace gpurewind::replay::gpu
