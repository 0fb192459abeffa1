#include "viewer/model/tasks.h"

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

namespace gpurewind::viewer {

struct Tasks::Mailbox {
  std::mutex mutex;
  std::condition_variable has_mail;
  std::vector<Then> mail;
  std::function<void()> wake;
};

Tasks::Tasks(std::function<void(const std::string&)> on_failure)
    : on_failure_(std::move(on_failure)), mailbox_(std::make_shared<Mailbox>()) {}

void Tasks::Start(std::function<Then()> work, Then undo) {
  // Detached, since a replay cannot be interrupted and closing the window must not wait for one.
  std::thread([mailbox = mailbox_, report = on_failure_, work = std::move(work),
               undo = std::move(undo)] {
    Then then;
    try {
      then = work();
    } catch (const std::exception& error) {
      then = [report, undo, message = std::string(error.what())] {
        if (undo) undo();
        report(message);
      };
    }
    const std::lock_guard lock(mailbox->mutex);
    mailbox->mail.push_back(std::move(then));
    mailbox->has_mail.notify_one();
    if (mailbox->wake) mailbox->wake();
  }).detach();
  ++unfinished_;
}

bool Tasks::Collect() {
  std::vector<Then> mail;
  {
    const std::lock_guard lock(mailbox_->mutex);
    mail.swap(mailbox_->mail);
  }
  for (const Then& then : mail) {
    --unfinished_;
    then();
  }
  return !mail.empty();
}

void Tasks::Wait() const {
  std::unique_lock lock(mailbox_->mutex);
  mailbox_->has_mail.wait(lock, [&] { return !busy() || !mailbox_->mail.empty(); });
}

void Tasks::OnFinish(std::function<void()> wake) {
  const std::lock_guard lock(mailbox_->mutex);
  mailbox_->wake = std::move(wake);
}

}  // namespace gpurewind::viewer
