#include "recorder/supervisor/watch/ticker.h"

#include <utility>

#include "recorder/supervisor/say.h"

namespace gpurewind::recorder {

using std::chrono::nanoseconds;

Ticker::~Ticker() {
  Stop(0);
  if (thread_.joinable()) thread_.join();
}

void Ticker::Start(std::function<Time()> task) {
  task_ = std::move(task);
  try {
    thread_ = std::thread([this] { Loop(); });
  } catch (const std::system_error& error) {
    Say(std::string("some evidence from outside the job will be missing: ") + error.what());
  }
}

void Ticker::Loop() {
  try {
    for (bool is_last = false; !is_last;) {
      is_last = is_stopping_;
      const nanoseconds pause(task_());
      std::unique_lock lock(mutex_);
      changed_.wait_for(lock, pause,
                        [&] { return std::exchange(is_woken_, false) || is_stopping_; });
    }
  } catch (const std::exception& error) {
    // The job's signals and exit status depend on this process staying alive.
    Say(std::string("some evidence from outside the job ends here: ") + error.what());
  }
  const std::lock_guard lock(mutex_);
  has_stopped_ = true;
  changed_.notify_all();
}

void Ticker::Wake() {
  const std::lock_guard lock(mutex_);
  is_woken_ = true;
  changed_.notify_all();
}

bool Ticker::Stop(Time patience) {
  std::unique_lock lock(mutex_);
  is_stopping_ = true;
  changed_.notify_all();
  if (!thread_.joinable()) return true;
  if (!changed_.wait_for(lock, nanoseconds(patience), [&] { return has_stopped_; })) return false;
  lock.unlock();
  thread_.join();
  return true;
}

bool Ticker::Sleep(Time length) {
  std::unique_lock lock(mutex_);
  return !changed_.wait_for(lock, nanoseconds(length), [&] { return is_stopping_.load(); });
}

}  // namespace gpurewind::recorder
