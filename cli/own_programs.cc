#include "cli/own_programs.h"

#include <unistd.h>

#include "base/file.h"
#include "cli/output.h"
#include "recorder/supervisor/argument_vector.h"
#include "recorder/supervisor/proc_files.h"

namespace gpurewind::cli {

int BecomeOwnProgram(std::string_view path, std::vector<std::string> arguments) {
  const std::filesystem::path program =
      recorder::OwnExecutable().parent_path().parent_path() / path;
  arguments.insert(arguments.begin(), program);
  execv(program.c_str(), recorder::ArgumentVector(arguments).data());
  return Fail(SystemError(program, "run it"));
}

}  // namespace gpurewind::cli
