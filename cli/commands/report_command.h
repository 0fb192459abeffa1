#pragma once

#include <optional>
#include <string>

#include "trace/formats/native/selection.h"

namespace gpurewind::cli {

struct ReportOptions {
  std::string trace;
  Selection selection;
  bool json = false;
  std::optional<std::string> html;  // the word after --html, which may be empty or the trace
  std::string output;
};

int RunReport(const ReportOptions& options);

}  // namespace gpurewind::cli
