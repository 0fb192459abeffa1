// A process whose main thread calls pthread_exit ends with its last thread. The recorder's thread,
// and those that CUPTI starts for it, must not count.
#pragma once

#include <csignal>

namespace gpurewind::recorder::preload {

// The threads that start during its life, and take no signals, are the recorder's. It blocks the
// caller's signals meanwhile, so that they inherit that: the job's must reach the job's threads.
class StartingOwnThreads {
 public:
  StartingOwnThreads();
  ~StartingOwnThreads();
  StartingOwnThreads(const StartingOwnThreads&) = delete;
  StartingOwnThreads& operator=(const StartingOwnThreads&) = delete;

 private:
  sigset_t jobs_mask_;
};

bool OnlyOwnThreadsAreLeft();

}  // namespace gpurewind::recorder::preload
