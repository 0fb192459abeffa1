#include "cli/output.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

#include "base/file.h"
#include "base/text.h"
#include "cli/progress.h"
#include "trace/formats/open_trace.h"

namespace gpurewind::cli {

int Fail(const Status& failure, int exit_code) {
  std::fprintf(stderr, "gpurewind: %s\n", Printable(failure.message()).c_str());
  return exit_code;
}

Status About(const std::string& path, const Status& failure) {
  return Status::Error(path + ": " + failure.message());
}

void Warn(std::string_view warning) {
  std::fprintf(stderr, "gpurewind: warning: %s\n", Printable(warning).c_str());
}

Result<Trace> OpenAndWarn(const std::string& path, const ReadOptions& options) {
  std::optional<Busy> busy("reading the trace");
  Result<Trace> trace = OpenTrace(path, options);
  busy.reset();
  if (trace.ok()) std::ranges::for_each(trace->warnings, Warn);
  return trace;
}

int Answer(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    return Fail(SystemError("standard output", "write"));
  }
  return 0;
}

}  // namespace gpurewind::cli
