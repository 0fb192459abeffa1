// Reads what /proc says of a process. A file that cannot be read is empty.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace gpurewind {

std::string ReadKernelFile(const std::filesystem::path& path);
std::string ReadProcFile(pid_t pid, std::string_view name);

std::filesystem::path OwnExecutable();

// With spaces between its words.
std::string CommandOf(pid_t pid);

// Gives what `read` makes of the variables that the process started with.
template <typename Read>
int32_t FromEnvironment(pid_t pid, Read read) {
  const std::string environment = '\0' + ReadProcFile(pid, "environ");
  return read([&](const char* name) -> const char* {
    const std::string start = '\0' + std::string(name) + '=';
    const size_t at = environment.find(start);
    return at != std::string::npos ? environment.c_str() + at + start.size() : nullptr;
  });
}

// The rank in the environment that it started with, or -1.
int32_t RankOf(pid_t pid);
// The same among the ranks of its node.
int32_t LocalRankOf(pid_t pid);

}  // namespace gpurewind
