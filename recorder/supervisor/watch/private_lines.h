// A job hides text by sending it to /dev/null or to a file of its own, as scripts do around
// `set -x`. Only what a verdict may rest on is stored of it.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "recorder/job_messages.h"

namespace gpurewind::recorder {

struct StderrLine {
  Time time = 0;
  std::string text;
  Destination destination = Destination::kShared;
  bool is_silenced = false;  // see host::kStderrLine
};

// Stands for a run of lines, since an exception after which a process went on was no cause.
inline constexpr char kLinesLeftOut[] = "[private lines left out]";

// Of one process's lines: all that it shared, its tracebacks and crashes, and if it has failed, its
// last error.
std::vector<StderrLine> WithoutPrivateLines(std::deque<StderrLine> lines, bool has_failed);

}  // namespace gpurewind::recorder
