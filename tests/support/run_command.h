#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "tests/support/files.h"

namespace gpurewind::test {

struct CommandResult {
  int exit_code = -1;  // -1 when a signal ended it
  int signal = 0;
  std::string out;
  std::string err;
};

// A command running in a process group of its own, which is killed if the test ends first.
class RunningCommand {
 public:
  // `environment` holds NAME=VALUE to set, or NAME to remove.
  explicit RunningCommand(const std::vector<std::string>& arguments,
                          const std::vector<std::string>& environment = {});
  ~RunningCommand();

  pid_t pid() const { return pid_; }
  std::string OutputSoFar() const;
  CommandResult Wait();

 private:
  ScratchFolder folder_;
  pid_t pid_ = -1;
  bool waited_ = false;
};

CommandResult RunCommand(const std::vector<std::string>& arguments,
                         const std::vector<std::string>& environment = {});

}  // namespace gpurewind::test
