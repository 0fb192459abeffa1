// Progress goes to standard error: only if that is a terminal, and only once the work has lasted
// long enough to wonder about.
#pragma once

#include <string>
#include <thread>

namespace gpurewind::cli {

// For work that cannot be counted. Shows the seconds that it has taken, for as long as it lives.
class Busy {
 public:
  explicit Busy(std::string work);

 private:
  std::jthread ticker_;
};

// Counts replayed settings.
void ShowProgress(size_t done, size_t total);

}  // namespace gpurewind::cli
