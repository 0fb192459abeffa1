#include "cli/own_programs.h"

#include <unistd.h>

#include "cli/output.h"
#include "recorder/supervisor/job_environment.h"
#include "schema/file.h"

namespace gpurewind {

int BecomeOwnProgram(std::string_view path, std::vector<std::string> arguments) {
  const std::filesystem::path program = OwnExecutable().parent_path().parent_path() / path;
  arguments.insert(arguments.begin(), program);
  std::vector<char*> argv;
  argv.reserve(arguments.size() + 1);
  for (std::string& word : arguments) argv.push_back(word.data());
  argv.push_back(nullptr);
  execv(program.c_str(), argv.data());
  return Fail(SystemError(program, "run it"));
}

}  // namespace gpurewind
