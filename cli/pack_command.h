#pragma once

#include <string>

namespace gpurewind {

struct PackOptions {
  std::string trace;
  std::string output;  // the trace's name and ".pack", in the working folder, if empty
  bool redact = false;
  bool force = false;
};

int RunPack(const PackOptions& options);

}  // namespace gpurewind
