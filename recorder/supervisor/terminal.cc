#include "recorder/supervisor/terminal.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

namespace gpurewind::recorder {

Terminal::Terminal() {
  // The rest of a pipeline is in our group, and may be a pager.
  struct stat output{};
  const bool is_piped = fstat(STDOUT_FILENO, &output) == 0 && S_ISFIFO(output.st_mode);
  if (getpgrp() == getpid() && !is_piped) {
    descriptor_ = open("/dev/tty", O_RDWR | O_NONBLOCK | O_CLOEXEC);
  }
}

Terminal::~Terminal() {
  if (is_ours()) close(descriptor_);
}

bool Terminal::IsLentTo(pid_t job) const { return is_ours() && tcgetpgrp(descriptor_) == job; }

void Terminal::LendIfWanted(pid_t job) const {
  if (!is_ours() || getpgid(job) != job || tcgetpgrp(descriptor_) != getpgrp()) return;
  // It may have been stopped already, for reading in the background.
  if (tcsetpgrp(descriptor_, job) == 0) kill(-job, SIGCONT);
}

void Terminal::TakeBack(pid_t job) const {
  if (IsLentTo(job)) tcsetpgrp(descriptor_, getpgrp());
}

}  // namespace gpurewind::recorder
