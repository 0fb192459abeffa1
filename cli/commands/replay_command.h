#pragma once

#include <string>
#include <vector>

#include "cli/gpu_options.h"
#include "cli/replay_options.h"
#include "trace/formats/native/selection.h"

namespace gpurewind::cli {

struct ReplayOptions {
  std::string trace;
  Selection selection{.aligns_ranks = true};
  LimitOptions limits;
  MachineOptions machine;
  std::vector<std::string> allocators;
  std::string engine = "sim";
  GpuOptions gpu;
  std::string output;
  bool force = false;
  bool json = false;
};

int RunReplay(const ReplayOptions& options);

}  // namespace gpurewind::cli
