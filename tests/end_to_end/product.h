#pragma once

#include "tests/support/run_command.h"

namespace gpurewind {

// With no display, so that no window opens.
inline test::CommandResult Gpurewind(std::vector<std::string> words,
                                     const std::vector<std::string>& launcher = {}) {
  words.insert(words.begin(), test::BuildPath("bin/gpurewind"));
  words.insert(words.begin(), launcher.begin(), launcher.end());
  return test::RunCommand(words, {"DISPLAY", "WAYLAND_DISPLAY"});
}

inline test::CommandResult GpurewindOnStandin(const std::vector<std::string>& words) {
  return Gpurewind(words, {test::BuildPath("bin/gpurewind-standin"), "--memory", "80GiB", "--"});
}

}  // namespace gpurewind
