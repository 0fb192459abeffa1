// A shell makes its command the leader of a process group, and gives that group the terminal. Under
// `record` the leader is the supervisor, so a job that asks to lead a group, as timeout(1) does,
// would leave the terminal behind. This lends it the terminal.
#pragma once

#include <sys/types.h>

namespace gpurewind::recorder {

class Terminal {
 public:
  // Call with SIGTTOU blocked, while the standard streams are still the job's.
  Terminal();
  ~Terminal();
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;

  // Whether there is a terminal to lend.
  bool is_ours() const { return descriptor_ >= 0; }
  bool IsLentTo(pid_t job) const;

  // If the job leads a group, and ours is in the foreground.
  void LendIfWanted(pid_t job) const;
  void TakeBack(pid_t job) const;

 private:
  int descriptor_ = -1;
};

}  // namespace gpurewind::recorder
