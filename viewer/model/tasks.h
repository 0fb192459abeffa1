#pragma once

#include <functional>
#include <memory>
#include <string>

namespace gpurewind::viewer {

// Runs slow work beside the window, which must never wait for it. Work owns all that it reads, and
// changes what is on screen only through the function that it returns.
class Tasks {
 public:
  using Then = std::function<void()>;

  // `on_failure` is told of work that threw, such as for want of memory.
  explicit Tasks(std::function<void(const std::string&)> on_failure);

  // `undo` takes the place of the returned function if the work throws.
  void Start(std::function<Then()> work, Then undo = {});

  // Runs the functions that finished work returned. False if there were none.
  bool Collect();
  // Blocks until Collect has something to do, unless nothing is running.
  void Wait() const;
  bool busy() const { return unfinished_ > 0; }

  // `wake` is called on the work's thread as it finishes, and never after it is replaced.
  void OnFinish(std::function<void()> wake);

 private:
  struct Mailbox;

  std::function<void(const std::string&)> on_failure_;
  std::shared_ptr<Mailbox> mailbox_;
  int unfinished_ = 0;
};

}  // namespace gpurewind::viewer
