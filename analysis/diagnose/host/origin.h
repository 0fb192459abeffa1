// Which process failed first, seen from the host. The process that ends a job is often only
// relaying a failure: a shell, a launcher, or a trainer whose loader has lost a worker.
//
// HostCase finds the origin in four steps:
//  1. Among the processes that matter, it takes the earliest failure that the job did not get over.
//  A
//     failure's time is that of its traceback, since a process can take long to exit.
//  2. A signal to `record` before that makes the job cancelled, and the failure mere fallout.
//  3. If the job stalled, a worker that died just before the stall is the origin instead.
//  4. Otherwise it goes down the process tree for as long as the origin only passes on a child's
//     failure, and lists those above as fallout.
//
// Every diagnosis of the host starts from that origin, and asks only what it died of.
#pragma once

#include "analysis/diagnose/host/error_output.h"
#include "analysis/diagnose/host/stall.h"

namespace gpurewind::analysis {

struct Origin {
  const HostEvidence* outside = nullptr;
  int32_t pid = 0;
  const Member* member = nullptr;     // null for a short command, known only by what it printed
  Time time = kNever;                 // when it printed its error, or else ended
  std::optional<PrintedError> error;  // that it printed on its way out
  bool was_uncaught = false;          // all signs say that this error ended the process
  std::optional<PrintedError> earlier_error;  // that it printed, and seems to have got over
  // A helper, of which the trace shows only that its parent failed in silence just after it.
  bool is_tied_by_exit_code = false;

  std::optional<int32_t> signal() const { return member ? member->process.signal : std::nullopt; }
  std::string Label() const { return outside->Label(pid); }
  // "exited with code 1", "was ended by SIGKILL" or "ended in an error".
  std::string Ending() const;
  Place place() const;
  std::vector<int32_t> Ranks() const;
};

// What the diagnoses of the host share.
class HostCase {
 public:
  explicit HostCase(const Job& job);
  HostCase(const HostCase&) = delete;
  HostCase& operator=(const HostCase&) = delete;

  const std::map<Index, HostEvidence>& outsides() const { return outsides_; }

  // Empty if nothing failed that the job depended on.
  const std::optional<Origin>& origin() const { return origin_; }

  // A signal to `record` that told the job to end, before anything in it had failed.
  struct Cancellation {
    const HostEvidence* outside;
    const Observation* signal;  // kSignalReceived or kStallKill
  };
  const std::optional<Cancellation>& cancellation() const { return cancellation_; }

  // Starts a verdict about the origin: its place and ranks, and what the failure did to the
  // processes above it.
  Verdict VerdictOn(VerdictKind kind, std::string summary) const;

 private:
  Origin OriginOf(const Member& member) const;
  void FindFirstFailure();
  void FindCancellation();
  std::optional<Origin> FailureBehind(const Origin& relaying_process) const;
  std::optional<Origin> FailureBeforeStall(const HostEvidence& outside, Time moment) const;

  const Job& job_;
  std::map<Index, HostEvidence> outsides_;
  std::optional<Origin> origin_;
  std::vector<Origin> relaying_processes_;  // innermost first
  std::optional<Stall> later_stall_;
  std::optional<Cancellation> cancellation_;
};

// By a signal that the process's own error raises, such as SIGSEGV.
bool HasCrashed(const ProcessInfo& process);

// "none of its CUDA calls failed", if the trace shows that.
void NoteCleanDevice(const Job& job, const Origin& origin, Verdict& verdict);

}  // namespace gpurewind::analysis
