#include "recorder/supervisor/job.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <cerrno>
#include <cstring>

#include "recorder/supervisor/argument_vector.h"
#include "recorder/supervisor/inherited_files.h"
#include "recorder/supervisor/say.h"
#include "recorder/supervisor/watch/process_usage.h"

namespace gpurewind::recorder {
namespace {

// Gives errno.
int Execute(const std::vector<std::string>& command) {
  const std::vector<char*> arguments = ArgumentVector(command);
  execvp(arguments[0], arguments.data());
  return errno;
}

[[noreturn]] void FailToRun(const std::string& program, int error) {
  Say(fmt::format("{}: cannot run: {}", program, std::strerror(error)));
  _exit(error == ENOENT ? 127 : 126);
}

// Takes the signal's default action, although it is blocked here.
void Suffer(int signal) {
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  std::signal(signal, SIG_DFL);
  raise(signal);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  pthread_sigmask(SIG_BLOCK, &only, nullptr);
}

}  // namespace

void ExitLike(const ProcessNotice& end) {
  if (end.signal == 0) _exit(end.exit_code);
  // The job's core file is the one that matters, and ours could replace it.
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  prctl(PR_SET_DUMPABLE, 0);
  Suffer(end.signal);
  _exit(128 + end.signal);
}

JobRunner::JobRunner() {
  // A closed standard stream stays closed for the job, and none of our files may take its number.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDWR | O_CLOEXEC);
  }
  sigfillset(&signals_);
  pthread_sigmask(SIG_BLOCK, &signals_, &inherited_mask_);
  // If SIGCHLD were ignored, the job's status would be thrown away.
  struct sigaction by_default{};
  by_default.sa_handler = SIG_DFL;
  sigaction(SIGCHLD, &by_default, &inherited_child_action_);
  witness_.emplace(signals_);
  terminal_.emplace();
  inherited_files_ = InheritedFiles();
}

void JobRunner::RestoreSignals() const {
  sigaction(SIGCHLD, &inherited_child_action_, nullptr);
  pthread_sigmask(SIG_SETMASK, &inherited_mask_, nullptr);
}

void JobRunner::Become(const std::vector<std::string>& command) {
  witness_.reset();
  // These are our own doing: the witness's end, and a write that failed.
  sigset_t ours;
  sigemptyset(&ours);
  for (const int signal : {SIGCHLD, SIGPIPE, SIGXFSZ}) sigaddset(&ours, signal);
  const timespec at_once{};
  while (sigtimedwait(&ours, nullptr, &at_once) > 0) continue;
  RestoreSignals();
  FailToRun(command[0], Execute(command));
}

pid_t JobRunner::Start(const std::vector<std::string>& command, const Variables& variables) {
  int failure[2];
  if (pipe2(failure, O_CLOEXEC) != 0) return -1;
  sigpending(&sent_before_start_);
  pid_ = fork();
  if (pid_ == 0) {
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
    RestoreSignals();
    const int error = Execute(command);
    std::ignore = write(failure[1], &error, sizeof error);
    FailToRun(command[0], error);
  }
  close(failure[1]);
  if (pid_ > 0) prctl(PR_SET_CHILD_SUBREAPER, 1);
  int error = 0;
  has_run_ = read(failure[0], &error, sizeof error) == 0;
  close(failure[0]);
  if (pid_ < 0) return pid_;

  // Whoever is at the other end of a pipe must notice when the job closes it.
  if (const int nothing = open("/dev/null", O_RDWR | O_CLOEXEC); nothing >= 0) {
    dup2(nothing, STDIN_FILENO);
    dup2(nothing, STDOUT_FILENO);
    close(nothing);
  }
  for (const int file : inherited_files_) close(file);
  return pid_;
}

ProcessNotice JobRunner::Wait(const std::function<void(const ProcessNotice&)>& on_orphan_end,
                              const std::function<void(const siginfo_t&)>& on_signal) {
  return WaitUntil(std::nullopt, on_orphan_end, on_signal).value_or(ProcessNotice{});
}

std::optional<ProcessNotice> JobRunner::WaitUntil(
    std::optional<Time> deadline, const std::function<void(const ProcessNotice&)>& on_orphan_end,
    const std::function<void(const siginfo_t&)>& on_signal) {
  for (siginfo_t signal{};;) {
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
      if (WIFSTOPPED(status) || WIFCONTINUED(status)) {
        if (pid != pid_) continue;
        job_is_stopped_ = WIFSTOPPED(status);
        // Ctrl-Z then reached only the job, and the shell waits for us.
        if (job_is_stopped_ && WSTOPSIG(status) == SIGTSTP && terminal_->IsLentTo(pid_)) {
          stop_request_ = SIGTSTP;
        }
      } else if (pid == pid_) {
        terminal_->TakeBack(pid_);
        return EndOf(pid, status);
      } else if (pid == witness_->pid()) {
        witness_->NoteReaped(pid);
      } else {
        on_orphan_end(EndOf(pid, status));
      }
    }
    if (deadline && schema::Now() >= *deadline) return std::nullopt;
    StopLikeJob();
    // No signal says that the job has made a group, or that the shell has brought us forward.
    terminal_->LendIfWanted(pid_);
    constexpr timespec kLookEvery{0, 100'000'000};
    const bool must_look = deadline || terminal_->is_ours();
    if (sigtimedwait(&signals_, &signal, must_look ? &kLookEvery : nullptr) <= 0) continue;
    if (on_signal) on_signal(signal);
    PassOn(signal);
  }
}

void JobRunner::PassOn(const siginfo_t& signal) {
  const int number = signal.si_signo;
  const bool is_from_a_process = signal.si_code <= SI_USER;
  const bool is_about_us = is_from_a_process ? signal.si_pid == getpid() : number == SIGXCPU;
  if (number == SIGCHLD || is_about_us) return;
  if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU) stop_request_ = number;
  if (number == SIGCONT) stop_request_ = 0;
  // Some programs signal their parent to say that they are ready.
  if (is_from_a_process && signal.si_pid == pid_) return;

  const bool came_early = sigismember(&sent_before_start_, number) == 1;
  sigdelset(&sent_before_start_, number);
  if (getpgid(pid_) == getpgrp() && witness_->AlsoGot(signal) && !came_early) return;
  // What is meant for our group is meant for the one that the job would have led in our place.
  const bool is_for_group = number == SIGCONT || signal.si_code == SI_KERNEL;
  if (is_for_group && number != SIGALRM && getpgid(pid_) == pid_ && getsid(pid_) == getsid(0)) {
    kill(-pid_, number);
  } else if (signal.si_code == SI_QUEUE) {
    sigqueue(pid_, number, signal.si_value);
  } else {
    kill(pid_, number);
  }
}

void JobRunner::StopLikeJob() {
  if (stop_request_ == 0 || !job_is_stopped_) return;
  terminal_->TakeBack(pid_);
  Suffer(std::exchange(stop_request_, 0));
}

bool JobRunner::RunAside(const std::vector<std::string>& command, Time patience) {
  pid_ = fork();
  if (pid_ == 0) {
    dup2(STDERR_FILENO, STDOUT_FILENO);
    RestoreSignals();
    FailToRun(command[0], Execute(command));
  }
  const auto ignore = [](const ProcessNotice& /*too_late*/) {};
  if (pid_ < 0 || WaitUntil(schema::Now() + patience, ignore, {})) return true;
  // Not waited for, as a frozen file system may hold it.
  kill(pid_, SIGKILL);
  return false;
}

}  // namespace gpurewind::recorder
