#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <vector>

namespace gpurewind::recorder {

// The descriptors beyond the standard streams that a job would inherit. Ours all close on exec.
// Whoever holds a copy keeps a pipe from ending, and a lock from being released.
inline std::vector<int> InheritedFiles() {
  std::vector<int> files;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end;
       !error && entry != end; entry.increment(error)) {
    const auto file = static_cast<int>(std::strtol(entry->path().filename().c_str(), nullptr, 10));
    if (file > STDERR_FILENO && fcntl(file, F_GETFD) == 0) files.push_back(file);
  }
  return files;
}

}  // namespace gpurewind::recorder
