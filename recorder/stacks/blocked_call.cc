#include "recorder/stacks/blocked_call.h"

#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

namespace gpurewind::recorder::stacks {
namespace {

constexpr uint64_t kMaxFiles = 1 << 16;
// The headers of old kernels lack it.
constexpr long kEpollPwait2 = 441;

template <typename T>
std::vector<T> ReadArray(int memory, uint64_t address, uint64_t count) {
  std::vector<T> items(address != 0 ? std::min(count, kMaxFiles) : 0);
  const ssize_t size =
      pread(memory, items.data(), items.size() * sizeof(T), static_cast<off_t>(address));
  items.resize(std::max<ssize_t>(size, 0) / sizeof(T));
  return items;
}

void AddSelected(int memory, uint64_t set, uint64_t count, std::set<int>& files) {
  const auto bytes = ReadArray<uint8_t>(memory, set, (count + 7) / 8);
  for (size_t file = 0; file < std::min(count, 8 * bytes.size()); ++file) {
    if ((bytes[file / 8] >> file % 8 & 1) != 0) files.insert(static_cast<int>(file));
  }
}

void AddEpollTargets(const std::filesystem::path& task, int epoll, std::set<int>& files) {
  std::ifstream info(task / "fdinfo" / std::to_string(epoll));
  for (std::string word; info >> word;) {
    if (int file = 0; word == "tfd:" && info >> file) files.insert(file);
  }
}

}  // namespace

std::optional<BlockedCall> BlockedCallOf(const std::filesystem::path& task) {
  std::ifstream text(task / "syscall");
  BlockedCall call;
  text >> call.number >> std::hex;
  if (call.number >= 0) {
    for (uint64_t& argument : call.arguments) text >> argument;
  }
  text >> call.stack_pointer >> call.program_counter;
  return text ? std::optional(call) : std::nullopt;
}

bool SurvivesStop(const BlockedCall& call) {
  constexpr long kRestarted[] = {SYS_futex,  SYS_nanosleep,      SYS_clock_nanosleep, SYS_poll,
                                 SYS_ppoll,  SYS_select,         SYS_pselect6,        SYS_wait4,
                                 SYS_waitid, SYS_pause,          SYS_rt_sigsuspend,   SYS_flock,
                                 SYS_fcntl,  SYS_restart_syscall};
  return call.number < 0 || std::ranges::count(kRestarted, call.number) > 0;
}

std::set<int> AwaitedFiles(const BlockedCall& call, const std::filesystem::path& task, int memory) {
  const auto first = static_cast<int>(call.arguments[0]);
  std::set<int> files;
  switch (call.number) {
    case SYS_read:
    case SYS_readv:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_recvmmsg:
    case SYS_write:
    case SYS_writev:
    case SYS_sendto:
    case SYS_sendmsg:
    case SYS_sendmmsg:
    case SYS_sendfile:
    case SYS_accept:
    case SYS_accept4:
    case SYS_connect:
      return {first};
    case SYS_poll:
    case SYS_ppoll:
      for (const pollfd& each :
           ReadArray<pollfd>(memory, call.arguments[0], static_cast<uint32_t>(call.arguments[1]))) {
        if (each.fd >= 0) files.insert(each.fd);
      }
      return files;
    case SYS_select:
    case SYS_pselect6:
      AddSelected(memory, call.arguments[1], std::max(first, 0), files);
      AddSelected(memory, call.arguments[2], std::max(first, 0), files);
      return files;
    case SYS_epoll_wait:
    case SYS_epoll_pwait:
    case kEpollPwait2:
      AddEpollTargets(task, first, files);
      return files;
    default:
      return files;
  }
}

}  // namespace gpurewind::recorder::stacks
