// What all commands share in talking to the user: results go to standard output, and all else to
// standard error.
#pragma once

#include <string>
#include <vector>

#include "base/check.h"
#include "base/status.h"
#include "base/text.h"
#include "trace/formats/native/native.h"
#include "trace/model/trace.h"

namespace gpurewind::cli {

// Prints the failure as one line, and returns `exit_code`.
int Fail(const Status& failure, int exit_code = kUnusableInput);

// The same failure, with the file that it concerns in front.
Status About(const std::string& path, const Status& failure);

void Warn(std::string_view warning);

// OpenTrace, with the reader's warnings printed.
Result<Trace> OpenAndWarn(const std::string& path, const ReadOptions& options = {});

// Prints the command's result, and returns its exit code.
int Answer(std::string_view text);

}  // namespace gpurewind::cli
