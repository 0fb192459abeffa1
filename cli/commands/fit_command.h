#pragma once

#include <optional>
#include <string>
#include <vector>

namespace gpurewind::cli {

struct FitOptions {
  std::vector<std::string> from;  // each is SIZE=TRACE
  std::optional<int64_t> at;
  std::string capacity;
  bool check = false;
  bool json = false;
};

int RunFit(const FitOptions& options);

}  // namespace gpurewind::cli
