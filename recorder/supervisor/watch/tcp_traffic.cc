#include "recorder/supervisor/watch/tcp_traffic.h"

#include <fmt/format.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <set>

#include "recorder/supervisor/watch/kernel_text.h"
#include "recorder/supervisor/watch/watch_options.h"
#include "schema/file.h"

namespace gpurewind {
namespace {

namespace fs = std::filesystem;
using Holders = std::map<ino_t, std::set<pid_t>>;
using Counts = std::map<ino_t, int64_t>;

// In a second. PyTorch's watchdog asks its store for one short key in that time.
constexpr int64_t kMostHeartbeatBytes = 1024;
// The kernel's numbers of two states that no process holds data in.
constexpr uint32_t kTimeWaitState = 6;
constexpr uint32_t kListenState = 10;

Holders SocketsOf(const std::vector<pid_t>& pids) {
  constexpr std::string_view kSocket = "socket:[";
  Holders holders;
  for (const pid_t pid : pids) {
    std::error_code error;
    for (fs::directory_iterator file(fmt::format("/proc/{}/fd", pid), error), end;
         !error && file != end; file.increment(error)) {
      // Unlike stat, this never waits for a file system.
      std::error_code closed;
      const std::string target = fs::read_symlink(file->path(), closed);
      if (!target.starts_with(kSocket)) continue;
      if (const auto inode = LeadingNumber(std::string_view(target).substr(kSocket.size()))) {
        holders[*inode].insert(pid);
      }
    }
  }
  return holders;
}

// Empty on kernels before 4.1, which keep no count.
std::optional<int64_t> BytesIn(nlmsghdr* message) {
  constexpr size_t kEnd = offsetof(tcp_info, tcpi_bytes_received) + sizeof(uint64_t);
  int left = static_cast<int>(NLMSG_PAYLOAD(message, sizeof(inet_diag_msg)));
  for (auto* part = reinterpret_cast<rtattr*>(static_cast<inet_diag_msg*>(NLMSG_DATA(message)) + 1);
       RTA_OK(part, left); part = RTA_NEXT(part, left)) {
    if (part->rta_type != INET_DIAG_INFO || RTA_PAYLOAD(part) < kEnd) continue;
    tcp_info info{};
    std::memcpy(&info, RTA_DATA(part), kEnd);
    return static_cast<int64_t>(info.tcpi_bytes_acked + info.tcpi_bytes_received);
  }
  return std::nullopt;
}

Status ReadCounts(int channel, uint8_t family, const Holders& wanted, Counts& counts) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } const request{{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP},
                  {.sdiag_family = family,
                   .sdiag_protocol = IPPROTO_TCP,
                   .idiag_ext = 1U << (INET_DIAG_INFO - 1),
                   .idiag_states = ~(1U << kTimeWaitState | 1U << kListenState)}};
  if (send(channel, &request, sizeof request, 0) < 0) return SystemError("sock_diag", "ask");
  for (alignas(nlmsghdr) char answer[1 << 15];;) {
    ssize_t left = recv(channel, answer, sizeof answer, MSG_DONTWAIT);
    if (left <= 0) return SystemError("sock_diag", "read");
    for (auto* message = reinterpret_cast<nlmsghdr*>(answer); NLMSG_OK(message, left);
         message = NLMSG_NEXT(message, left)) {
      if (message->nlmsg_type == NLMSG_DONE || message->nlmsg_type == NLMSG_ERROR) {
        // Both begin with 0, or with an errno negated.
        errno = -*static_cast<const int*>(NLMSG_DATA(message));
        return errno == 0 ? Status() : SystemError("sock_diag", "read");
      }
      const ino_t inode = static_cast<const inet_diag_msg*>(NLMSG_DATA(message))->idiag_inode;
      if (!wanted.contains(inode)) continue;
      const std::optional<int64_t> bytes = BytesIn(message);
      if (!bytes) return Status::Error("this kernel does not count it");
      counts[inode] = *bytes;
    }
  }
}

Result<Counts> CountsOf(const Holders& wanted) {
  Counts counts;
  if (wanted.empty()) return counts;
  const int channel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
  if (channel < 0) return SystemError("sock_diag", "open");
  const Status status = ReadCounts(channel, AF_INET, wanted, counts);
  // A kernel may lack IPv6.
  if (status.ok()) std::ignore = ReadCounts(channel, AF_INET6, wanted, counts);
  close(channel);
  if (!status.ok()) return status;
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
  const int64_t heartbeats = kMostHeartbeatBytes * (1 + (now - since) / kSecondLength);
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

}  // namespace gpurewind
