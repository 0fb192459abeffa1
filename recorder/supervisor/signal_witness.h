// A signal does not say whether it was sent to the supervisor alone, or also to the job: by the
// terminal, to their process group, or by a scheduler to every process. The witness is an idle
// process beside the job. What it receives, the job has received too.
#pragma once

#include <sys/types.h>

#include <array>
#include <csignal>

#include "schema/records.h"

namespace gpurewind::recorder {

class SignalWitness {
 public:
  // Call with `signals` blocked, and before any thread starts.
  explicit SignalWitness(const sigset_t& signals);
  ~SignalWitness();
  SignalWitness(const SignalWitness&) = delete;
  SignalWitness& operator=(const SignalWitness&) = delete;

  // Whether the witness got this signal too. Waits a moment for it to say so.
  bool AlsoGot(const siginfo_t& signal);

  pid_t pid() const { return pid_; }
  // Call for every child that ends.
  void NoteReaped(pid_t pid);

 private:
  struct Sighting {
    Time time = 0;
    pid_t sender = 0;
    int signal = 0;
  };

  [[noreturn]] static void Watch(const sigset_t& signals, int output, pid_t supervisor);

  pid_t pid_ = -1;
  int input_ = -1;
  std::array<Sighting, NSIG> unclaimed_;
};

}  // namespace gpurewind::recorder
