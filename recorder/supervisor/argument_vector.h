#pragma once

#include <string>
#include <vector>

namespace gpurewind::recorder {

// As exec and posix_spawn take it. It points into `command`.
inline std::vector<char*> ArgumentVector(const std::vector<std::string>& command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  return arguments;
}

}  // namespace gpurewind::recorder
