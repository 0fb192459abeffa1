#pragma once

#include <string>

#include "replay/native/selection.h"

namespace gpurewind {

struct ReportOptions {
  std::string trace;
  Selection selection;
  bool json = false;
};

int RunReport(const ReportOptions& options);

}  // namespace gpurewind
