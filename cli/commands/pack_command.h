#pragma once

#include <string>

#include "trace/formats/native/selection.h"

namespace gpurewind::cli {

struct PackOptions {
  std::string trace;
  Selection selection;
  std::string output;  // the trace's name and ".pack", in the working folder, if empty
  bool redact = true;
  bool force = false;
};

int RunPack(const PackOptions& options);

}  // namespace gpurewind::cli
