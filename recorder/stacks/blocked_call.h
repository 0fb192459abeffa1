// The system call that a thread sleeps in, read from /proc. The thread does not notice.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>

namespace gpurewind::recorder::stacks {

struct BlockedCall {
  long number = 0;  // -1 if it sleeps outside any, as in a page fault
  std::array<uint64_t, 6> arguments{};
  uint64_t stack_pointer = 0;
  uint64_t program_counter = 0;

  bool operator==(const BlockedCall&) const = default;
};

// `task` is the thread's folder in /proc. Empty if it runs, or if the kernel does not tell.
std::optional<BlockedCall> BlockedCallOf(const std::filesystem::path& task);

// Whether the call goes on as before after a ptrace stop. Others, such as epoll_wait and a socket's
// calls under a time-out, fail with EINTR.
bool SurvivesStop(const BlockedCall& call);

// The descriptors that it waits on. `memory` is the process's open `mem` file.
std::set<int> AwaitedFiles(const BlockedCall& call, const std::filesystem::path& task, int memory);

}  // namespace gpurewind::recorder::stacks
