#pragma once

#include <string>

#include "cli/replay_options.h"

namespace gpurewind {

struct TuneOptions {
  std::string trace;
  MachineOptions machine;
  bool json = false;
};

int RunTune(const TuneOptions& options);

}  // namespace gpurewind
