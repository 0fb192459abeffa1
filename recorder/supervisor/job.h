// Runs a command so that, to it and to whoever started us, the supervisor is not there: it has our
// terminal, streams, process group and signal settings, and gets each of our signals once.
#pragma once

#include <csignal>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "recorder/job_contract.h"
#include "recorder/supervisor/job_environment.h"
#include "recorder/supervisor/signal_witness.h"
#include "recorder/supervisor/terminal.h"

namespace gpurewind::recorder {

// Ends this process in the same way.
[[noreturn]] void ExitLike(const ProcessNotice& end);

class JobRunner {
 public:
  // From here on signals wait to be passed on. Call before any thread starts or any file opens.
  JobRunner();

  // Replaces this process with the command.
  [[noreturn]] void Become(const std::vector<std::string>& command);

  // Gives the job's pid, or -1 if no process could be made.
  pid_t Start(const std::vector<std::string>& command, const Variables& variables);

  // Gives the job's end. `on_orphan_end` hears of descendants that outlived their parents, and
  // `on_signal` of each signal before it is passed on.
  ProcessNotice Wait(const std::function<void(const ProcessNotice&)>& on_orphan_end,
                     const std::function<void(const siginfo_t&)>& on_signal = {});

  // Runs a command of our own, with its output on our standard error. False if it had not ended
  // after `patience`, and was killed.
  bool RunAside(const std::vector<std::string>& command, Time patience);

  void DismissWitness() { witness_.reset(); }
  // A child that is no part of the job.
  pid_t witness() const { return witness_ ? witness_->pid() : -1; }
  // False if the command could not be run at all.
  bool has_run() const { return has_run_; }

 private:
  std::optional<ProcessNotice> WaitUntil(
      std::optional<Time> deadline, const std::function<void(const ProcessNotice&)>& on_orphan_end,
      const std::function<void(const siginfo_t&)>& on_signal);
  void RestoreSignals() const;
  void PassOn(const siginfo_t& signal);
  void StopLikeJob();

  sigset_t signals_{};
  sigset_t inherited_mask_{};
  sigset_t sent_before_start_{};  // which the witness got, and the job could not
  struct sigaction inherited_child_action_{};
  std::optional<SignalWitness> witness_;
  std::optional<Terminal> terminal_;
  std::vector<int> inherited_files_;
  pid_t pid_ = -1;
  bool has_run_ = false;
  // The supervisor stops when it was asked to, and the job has.
  int stop_request_ = 0;
  bool job_is_stopped_ = false;
};

}  // namespace gpurewind::recorder
