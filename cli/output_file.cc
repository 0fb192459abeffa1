#include "cli/output_file.h"

#include <unistd.h>

#include <ext/stdio_filebuf.h>
#include <iostream>

#include "schema/chunks/whole_output.h"
#include "trace/formats/check_output.h"

namespace gpurewind::cli {

Status CheckOutput(const std::string& output, const std::string& input) {
  return output == kStandardOutput ? Status() : CheckHarmsNoTrace(output, input);
}

Status WriteOutput(const std::string& output, const std::function<void(std::ostream&)>& write) {
  if (output == kStandardOutput) {
    write(std::cout);
    return std::cout.flush() ? Status() : SystemError("standard output", "write");
  }
  return schema::WriteWholeFile(output, [&](File& file) {
    // The buffer closes the descriptor that it is given.
    __gnu_cxx::stdio_filebuf<char> buffer(dup(file.descriptor()), std::ios::out);
    std::ostream stream(&buffer);
    write(stream);
    return stream.flush() ? Status() : SystemError(output, "write");
  });
}

}  // namespace gpurewind::cli
