#include "cli/output_file.h"

#include <filesystem>
#include <fstream>
#include <iostream>

#include "replay/formats/open_trace.h"
#include "schema/file.h"

namespace gpurewind {

namespace fs = std::filesystem;

Status CheckOutput(const std::string& output, const std::string& input) {
  std::error_code ignored;
  if (fs::equivalent(output, input, ignored) ||
      (fs::exists(output, ignored) &&
       fs::equivalent(fs::canonical(output, ignored).parent_path(), input, ignored))) {
    return Status::Error(output + ": will not overwrite the input");
  }
  // A shell pattern easily puts a trace where the output belongs.
  if (output != kStandardOutput && HoldsTrace(output)) {
    return Status::Error(output +
                         ": will not overwrite a trace; to read several, give their folder");
  }
  return {};
}

Status WriteOutput(const std::string& output, const std::function<void(std::ostream&)>& write) {
  if (output == kStandardOutput) {
    write(std::cout);
    return std::cout.flush() ? Status() : SystemError("standard output", "write");
  }
  std::ofstream file(output, std::ios::binary);
  if (!file) return SystemError(output, "create");
  write(file);
  file.close();
  return file ? Status() : SystemError(output, "write");
}

}  // namespace gpurewind
