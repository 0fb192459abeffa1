#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpurewind::cli {

// Becomes another of the installation's programs, named by its path from the folder above bin/.
// Returns, with the exit code, only if that cannot be run.
int BecomeOwnProgram(std::string_view path, std::vector<std::string> arguments);

}  // namespace gpurewind::cli
