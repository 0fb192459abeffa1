// Reads what /proc says of a process. A file that cannot be read is empty.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "base/kernel_text.h"

namespace gpurewind::recorder {

std::string ReadProcFile(pid_t pid, std::string_view name);

// The entries of a folder whose names are numbers, such as pids or descriptors.
std::vector<int> NumbersIn(const std::filesystem::path& folder);

std::filesystem::path OwnExecutable();

// With spaces between its words.
std::string CommandOf(pid_t pid);

// A value in the text of an `environ` file. Its data is null if there is none.
std::string_view VariableIn(const std::string& environment, std::string_view name);

// Gives what `read` makes of the variables that the process started with.
template <typename Read>
int32_t FromEnvironment(pid_t pid, Read read) {
  const std::string environment = ReadProcFile(pid, "environ");
  return read([&](const char* name) { return VariableIn(environment, name).data(); });
}

// The rank in the environment that it started with, or -1.
int32_t RankOf(pid_t pid);
// The same among the ranks of its node.
int32_t LocalRankOf(pid_t pid);

}  // namespace gpurewind::recorder
