#pragma once

#include <string>

namespace gpurewind {

struct ReportOptions {
  std::string trace;
  bool json = false;
};

int RunReport(const ReportOptions& options);

}  // namespace gpurewind
