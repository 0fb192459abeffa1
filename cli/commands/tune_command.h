#pragma once

#include <string>

#include "cli/replay_options.h"
#include "trace/formats/native/selection.h"

namespace gpurewind::cli {

struct TuneOptions {
  std::string trace;
  Selection selection{.aligns_ranks = true};
  MachineOptions machine;
  bool json = false;
};

int RunTune(const TuneOptions& options);

}  // namespace gpurewind::cli
