#include "recorder/supervisor/watch/tcp_traffic.h"

#include <linux/inet_diag.h>
#include <linux/tcp.h>
#include <netinet/in.h>

#include <cstring>
#include <set>

#include "recorder/supervisor/watch/sock_diag.h"
#include "recorder/supervisor/watch/sockets.h"
#include "recorder/supervisor/watch/watch_options.h"

namespace gpurewind::recorder {
namespace {

using Holders = std::map<ino_t, std::set<pid_t>>;
using Counts = std::map<ino_t, int64_t>;

// In a second. PyTorch's watchdog asks its store for one short key in that time.
constexpr int64_t kMaxHeartbeatBytes = 1024;
// The kernel's numbers of two states that no process holds data in.
constexpr uint32_t kTimeWaitState = 6;
constexpr uint32_t kListenState = 10;

Holders SocketsOf(const std::vector<pid_t>& pids) {
  Holders holders;
  for (const pid_t pid : pids) {
    for (const auto& [file, inode] : OpenFilesOf(pid).sockets) holders[inode].insert(pid);
  }
  return holders;
}

// Empty on kernels before 4.1, which keep no count.
std::optional<int64_t> BytesIn(nlmsghdr* answer) {
  constexpr size_t kEnd = offsetof(tcp_info, tcpi_bytes_received) + sizeof(uint64_t);
  const std::string_view bytes = AttributeOf(answer, sizeof(inet_diag_msg), INET_DIAG_INFO);
  if (bytes.size() < kEnd) return std::nullopt;
  tcp_info info{};
  std::memcpy(&info, bytes.data(), kEnd);
  return static_cast<int64_t>(info.tcpi_bytes_acked + info.tcpi_bytes_received);
}

Status ReadCounts(uint8_t family, const Holders& wanted, Counts& counts) {
  const inet_diag_req_v2 request{.sdiag_family = family,
                                 .sdiag_protocol = IPPROTO_TCP,
                                 .idiag_ext = 1U << (INET_DIAG_INFO - 1),
                                 .idiag_states = ~(1U << kTimeWaitState | 1U << kListenState)};
  bool is_counted = true;
  RETURN_IF_ERROR(DumpSockets(&request, sizeof request, [&](nlmsghdr* answer) {
    const ino_t inode = static_cast<const inet_diag_msg*>(NLMSG_DATA(answer))->idiag_inode;
    if (!wanted.contains(inode)) return;
    const std::optional<int64_t> bytes = BytesIn(answer);
    is_counted &= bytes.has_value();
    counts[inode] = bytes.value_or(0);
  }));
  return is_counted ? Status() : Status::Error("this kernel does not count it");
}

Result<Counts> CountsOf(const Holders& wanted) {
  Counts counts;
  if (wanted.empty()) return counts;
  RETURN_IF_ERROR(ReadCounts(AF_INET, wanted, counts));
  // A kernel may lack IPv6.
  std::ignore = ReadCounts(AF_INET6, wanted, counts);
  return counts;
}

}  // namespace

void TcpTraffic::Look(const std::vector<pid_t>& pids, Time now) {
  const Holders holders = SocketsOf(pids);
  Result<Counts> counts = CountsOf(holders);
  status_ = counts.status();
  if (!counts.ok()) return LookAway();

  const Time since = std::exchange(last_look_, now);
  Counts before = std::exchange(by_connection_, std::move(*counts));
  if (since == kNever) return;
  const int64_t heartbeats = kMaxHeartbeatBytes * (1 + (now - since) / kSecond);
  std::map<pid_t, int64_t> by_process;
  for (const pid_t pid : pids) by_process[pid] = BytesOf(pid);
  for (const auto& [inode, bytes] : by_connection_) {
    const int64_t moved = bytes - before[inode];
    if (moved <= heartbeats) continue;
    for (const pid_t pid : holders.at(inode)) by_process[pid] += moved;
  }
  by_process_ = std::move(by_process);
}

int64_t TcpTraffic::BytesOf(pid_t pid) const {
  const auto found = by_process_.find(pid);
  return found != by_process_.end() ? found->second : 0;
}

}  // namespace gpurewind::recorder
