#pragma once

#include <unistd.h>

#include <string>
#include <string_view>
#include <tuple>

namespace gpurewind::recorder {

// One write, so that the line stays whole among the job's own. A closed pipe is no error.
inline void Say(std::string_view message) {
  const std::string line = "gpurewind: " + std::string(message) + "\n";
  std::ignore = write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace gpurewind::recorder
