#include "tests/support/run_command.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

namespace gpurewind::test {

RunningCommand::RunningCommand(const std::vector<std::string>& arguments,
                               const std::vector<std::string>& environment) {
  std::vector<char*> argv;
  argv.reserve(arguments.size() + 1);
  for (const std::string& argument : arguments) argv.push_back(const_cast<char*>(argument.c_str()));
  argv.push_back(nullptr);
  WriteFile(folder_ / "out", "");
  WriteFile(folder_ / "err", "");

  pid_ = fork();
  if (pid_ < 0) throw std::runtime_error("fork failed");
  if (pid_ > 0) {
    setpgid(pid_, pid_);
    return;
  }
  setpgid(0, 0);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(open((folder_ / "out").c_str(), O_WRONLY | O_APPEND | O_CLOEXEC), STDOUT_FILENO);
  dup2(open((folder_ / "err").c_str(), O_WRONLY | O_APPEND | O_CLOEXEC), STDERR_FILENO);
  for (const std::string& setting : environment) {
    if (setting.find('=') == std::string::npos) {
      unsetenv(setting.c_str());
    } else {
      putenv(const_cast<char*>(setting.c_str()));
    }
  }
  execvp(argv[0], argv.data());
  std::perror(argv[0]);
  _exit(127);
}

RunningCommand::~RunningCommand() {
  if (waited_) return;
  kill(-pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::string RunningCommand::OutputSoFar() const { return ReadFile(folder_ / "out"); }

CommandResult RunningCommand::Wait() {
  int status = 0;
  while (waitpid(pid_, &status, 0) < 0) {
    if (errno != EINTR) throw std::runtime_error("waitpid failed");
  }
  waited_ = true;
  return {.exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : -1,
          .signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0,
          .out = OutputSoFar(),
          .err = ReadFile(folder_ / "err")};
}

CommandResult RunCommand(const std::vector<std::string>& arguments,
                         const std::vector<std::string>& environment) {
  return RunningCommand(arguments, environment).Wait();
}

}  // namespace gpurewind::test
