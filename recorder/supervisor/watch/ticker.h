// Repeats a task on a thread of its own. Reading /proc or asking NVML can block for ever on a sick
// machine, so each kind of evidence has its own thread, and stopping one has a deadline.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "schema/records.h"

namespace gpurewind::recorder {

class Ticker {
 public:
  ~Ticker();

  // `task` gives the pause before its next run. It runs once more when Stop is called.
  void Start(std::function<Time()> task);

  // Cuts the present pause short.
  void Wake();

  // False if the task is still stuck after `patience`.
  bool Stop(Time patience);

  const std::atomic<bool>& is_stopping() const { return is_stopping_; }

  // For the task: false if the wait was cut short by Stop.
  bool Sleep(Time length);

 private:
  void Loop();

  std::function<Time()> task_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> is_stopping_ = false;
  bool is_woken_ = false;
  bool has_stopped_ = false;
  std::thread thread_;
};

}  // namespace gpurewind::recorder
