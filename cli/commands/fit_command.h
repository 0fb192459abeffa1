#pragma once

#include <optional>
#include <string>
#include <vector>

#include "recorder/sandbox/sandbox.h"

namespace gpurewind::cli {

struct FitOptions {
  std::string capacity;
  std::string gpu;
  std::optional<int64_t> gpus;
  bool check = false;
  bool json = false;

  std::vector<std::string> from;  // each is SIZE=TRACE
  std::optional<int64_t> at;

  std::vector<std::string> command;
  std::string vary;
  int64_t steps = 5;
  double timeout_seconds = 600;
  std::string max_host_memory;
  recorder::Permissions permissions;
  std::string output;
  bool force = false;
};

int RunFit(const FitOptions& options);

}  // namespace gpurewind::cli
