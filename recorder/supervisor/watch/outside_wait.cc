#include "recorder/supervisor/watch/outside_wait.h"

#include <fmt/format.h>
#include <sys/syscall.h>

#include <algorithm>
#include <set>

#include "base/kernel_text.h"
#include "base/lists/host_evidence.h"
#include "recorder/supervisor/proc_files.h"
#include "recorder/supervisor/watch/sockets.h"

namespace gpurewind::recorder {
namespace {

using Words = std::initializer_list<std::string_view>;
using Holders = std::map<ino_t, std::set<pid_t>>;

bool HoldsAny(std::string_view text, Words words) {
  return std::ranges::any_of(
      words, [&](std::string_view word) { return text.find(word) != std::string_view::npos; });
}

bool IsIn(const std::vector<StackFrame>& stack, Words words) {
  return std::ranges::any_of(stack, [&](const StackFrame& frame) {
    return HoldsAny(frame.file, words) || HoldsAny(frame.function, words);
  });
}

// The sockets of these libraries join the job's own processes, on whichever machine they are.
bool TalksWithinJob(const ThreadStacks& thread) {
  return (!thread.python.empty() &&
          HoldsAny(thread.python[0].file, {"torch/distributed/", "jax/_src/distributed"})) ||
         IsIn(thread.python, {"multiprocessing/resource_sharer", "multiprocessing/forkserver"}) ||
         IsIn(thread.native, {"c10d::TCPStore", "c10d::detail::", "c10d::tcputil", "c10d::Work",
                              "gloo::", "/libnccl", "/libmpi", "/libpmix", "/libcuda.so"}) ||
         (thread.thread != thread.pid &&
          HoldsAny(thread.name, {"gloo", "tcpstore", "nccl", "NCCL"}));
}

// It has nothing to do until one of its descriptors is ready.
bool IsIdleEventLoop(const ThreadStacks& thread) {
  return thread.system_call == SYS_epoll_wait || thread.system_call == SYS_epoll_pwait ||
         (IsIn(thread.python, {"/asyncio/", "/socketserver.py"}) &&
          thread.python[0].file.ends_with("/selectors.py"));
}

bool Flushes(const ThreadStacks& thread) {
  constexpr int64_t kFlushes[] = {SYS_fsync,  SYS_fdatasync, SYS_sync,
                                  SYS_syncfs, SYS_msync,     SYS_sync_file_range};
  return std::ranges::count(kFlushes, thread.system_call) > 0 ||
         HoldsAny(thread.state, {"balance_dirty_pages"});
}

const ThreadStacks* MainThreadOf(const StillProcess& process) {
  const auto main = std::ranges::find(process.threads, process.pid, &ThreadStacks::thread);
  return main != process.threads.end() ? &*main : nullptr;
}

std::vector<HeldSocket> AwaitedSockets(const StillProcess& process, const ThreadStacks& thread) {
  std::vector<HeldSocket> awaited;
  for (const auto& [file, socket] : process.sockets) {
    // Where the kernel hides the call, it may be any connection, unless the state rules that out.
    const bool may_be = !thread.system_call && thread.thread == process.pid && !socket.is_unix &&
                        !HoldsAny(thread.state, {"R", "nanosleep", "futex", "pipe", "do_wait"});
    if (may_be || thread.awaited_files.contains(file)) awaited.push_back(socket);
  }
  return awaited;
}

// Two processes of the job that wait for each other are deadlocked.
bool WaitsForJob(const std::vector<StillProcess>& processes, pid_t pid) {
  const auto process = std::ranges::find(processes, pid, &StillProcess::pid);
  const ThreadStacks* main = process != processes.end() ? MainThreadOf(*process) : nullptr;
  if (main == nullptr || !main->system_call) return false;
  const std::vector<HeldSocket> awaited = AwaitedSockets(*process, *main);
  return !awaited.empty() && std::ranges::all_of(awaited, [](const HeldSocket& socket) {
    return socket.peer == SocketPeer::kRank || socket.helper != 0;
  });
}

// A server's front end takes the requests, and hands them to the worker through a pipe.
bool WaitsForFrontEnd(const StillProcess& worker, const ThreadStacks& main,
                      const std::vector<StillProcess>& processes) {
  const auto is_awaited = [&](const auto& pipe) {
    return std::ranges::any_of(worker.pipes, [&](const auto& own) {
      return own.second == pipe.second && main.awaited_files.contains(own.first);
    });
  };
  return std::ranges::any_of(processes, [&](const StillProcess& other) {
    const ThreadStacks* its_main = MainThreadOf(other);
    return other.pid != worker.pid && its_main != nullptr && its_main->system_call &&
           !other.role.is_launcher && !other.role.is_worker && !TalksWithinJob(*its_main) &&
           std::ranges::any_of(other.pipes, is_awaited) &&
           std::ranges::count(AwaitedSockets(other, *its_main), SocketPeer::kClients,
                              &HeldSocket::peer) > 0;
  });
}

// Null if the process waits for nothing outside.
const char* WaitOf(const StillProcess& process, const std::vector<StillProcess>& processes) {
  if (std::ranges::any_of(process.threads, Flushes)) return host::kQuietFlush;
  const ThreadStacks* main = MainThreadOf(process);
  const Role& role = process.role;
  if (main == nullptr || role.is_launcher || role.is_stranded || TalksWithinJob(*main)) {
    return nullptr;
  }
  if (process.has_passing_traffic && !role.waits_for_device) return host::kQuietService;

  if (role.leads && WaitsForFrontEnd(process, *main, processes)) return host::kQuietClients;

  const bool is_idle_loop = IsIdleEventLoop(*main);
  // Ranks listen for each other all the time, on threads that nothing else identifies.
  const bool has_peers =
      role.has_rank || std::ranges::any_of(process.sockets, [](const auto& entry) {
        const SocketPeer peer = entry.second.peer;
        return !entry.second.is_unix && (peer == SocketPeer::kRank || peer == SocketPeer::kHelper);
      });
  // A notebook's cell, or a request's handler, that is stuck has its event loop below it.
  const bool is_serving = !is_idle_loop && IsIn(main->python, {"/asyncio/"});
  const char* wait = nullptr;
  for (const ThreadStacks& thread : process.threads) {
    const bool is_main = &thread == main;
    if (!is_main && (role.waits_for_device || TalksWithinJob(thread))) continue;
    const bool is_known = thread.system_call && (is_main || !thread.python.empty());
    for (const HeldSocket& socket : AwaitedSockets(process, thread)) {
      const bool counts = is_known || (role.leads && is_idle_loop) ||
                          (role.leads && !has_peers && !is_serving && !socket.is_unix);
      if (socket.peer == SocketPeer::kClients && counts && role.leads) {
        if (is_main || is_idle_loop) return host::kQuietClients;
        if (wait == nullptr) wait = host::kQuietListener;
      }
      const bool is_service = socket.peer == SocketPeer::kOutside
                                  ? counts || (is_main && !role.waits_for_device)
                                  : socket.peer == SocketPeer::kHelper && is_main && is_known &&
                                        role.leads && !WaitsForJob(processes, socket.helper);
      if (is_service) wait = host::kQuietService;
    }
  }
  return wait;
}

// Where each rank has its own `record`, its peers on this machine are outside its tree.
void AddOtherRanks(const std::map<pid_t, Role>& roles, Holders& holders) {
  std::set<int32_t> own_ranks = {-1};
  for (const auto& [pid, role] : roles) own_ranks.insert(RankOf(pid));
  if (own_ranks.size() == 1) return;
  for (const pid_t pid : NumbersIn("/proc")) {
    if (own_ranks.contains(RankOf(pid))) continue;
    for (const auto& [file, inode] : OpenFilesOf(pid).sockets) holders[inode].insert(pid);
  }
}

HeldSocket Classify(pid_t pid, const Socket& socket, int64_t store_port, const Holders& holders,
                    const std::map<pid_t, Role>& roles) {
  HeldSocket held{.is_unix = socket.family == Socket::Family::kUnix};
  const auto other_end = holders.find(socket.peer);
  if (socket.is_listening) {
    held.peer = SocketPeer::kClients;
  } else if (other_end == holders.end()) {
    if (held.is_unix && socket.peer == 0) held.peer = SocketPeer::kHelper;
    if (socket.remote_port == store_port) held.peer = SocketPeer::kRank;
  } else {
    held.peer = SocketPeer::kItself;
    for (const pid_t holder : other_end->second) {
      if (holder == pid) continue;
      const auto role = roles.find(holder);
      if (role == roles.end() || role->second.is_worker || role->second.is_launcher) {
        return {SocketPeer::kRank, held.is_unix};
      }
      held = {SocketPeer::kHelper, held.is_unix, holder};
    }
  }
  return held;
}

}  // namespace

std::vector<StillProcess> DescribeStill(const std::map<pid_t, Role>& roles,
                                        const std::vector<ThreadStacks>& threads, bool rdma_moves) {
  std::map<pid_t, OpenFiles> files;
  Holders holders;
  for (const auto& [pid, role] : roles) {
    files[pid] = OpenFilesOf(pid);
    for (const auto& [file, inode] : files[pid].sockets) holders[inode].insert(pid);
  }
  AddOtherRanks(roles, holders);

  std::map<std::string, Sockets> by_namespace;
  std::vector<StillProcess> processes;
  for (const auto& [pid, role] : roles) {
    StillProcess& process = processes.emplace_back(StillProcess{pid, role});
    std::ranges::copy_if(threads, std::back_inserter(process.threads),
                         [&](const ThreadStacks& thread) { return thread.pid == process.pid; });
    process.has_passing_traffic = role.was_answered || (rdma_moves && files[pid].has_rdma_device);
    process.pipes = files[pid].pipes;
    if (files[pid].sockets.empty()) continue;
    std::error_code ignored;
    const std::filesystem::path folder = fmt::format("/proc/{}", pid);
    const auto [sockets, is_new] =
        by_namespace.try_emplace(std::filesystem::read_symlink(folder / "ns/net", ignored));
    if (is_new) FindUnixPeers(sockets->second = ReadSockets(folder / "net"));
    const std::string environment = ReadProcFile(pid, "environ");
    const int64_t store_port = LeadingNumber(VariableIn(environment, "MASTER_PORT")).value_or(-1);
    for (const auto& [file, inode] : files[pid].sockets) {
      const auto socket = sockets->second.find(inode);
      if (socket == sockets->second.end()) continue;
      process.sockets[file] = Classify(pid, socket->second, store_port, holders, roles);
    }
  }
  return processes;
}

std::optional<OutsideWait> FindOutsideWait(const std::vector<StillProcess>& processes) {
  std::optional<OutsideWait> found;
  bool waits_for_lock = false;
  for (const StillProcess& process : processes) {
    const char* name = WaitOf(process, processes);
    const ThreadStacks* main = MainThreadOf(process);
    waits_for_lock |=
        name == nullptr && process.role.leads && main != nullptr && main->system_call == SYS_futex;
    if (name != nullptr && (!found || process.role.is_worker)) found = {name, process.pid};
  }
  if (found && waits_for_lock && std::string_view(found->name) == host::kQuietClients) {
    found->name = host::kQuietListener;
  }
  return found;
}

}  // namespace gpurewind::recorder
