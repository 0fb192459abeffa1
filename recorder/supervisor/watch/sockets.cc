#include "recorder/supervisor/watch/sockets.h"

#include <fmt/format.h>
#include <linux/unix_diag.h>
#include <sys/socket.h>

#include <cstring>

#include "base/kernel_text.h"
#include "recorder/supervisor/proc_files.h"
#include "recorder/supervisor/watch/sock_diag.h"

namespace gpurewind::recorder {
namespace {

namespace fs = std::filesystem;
using Fields = std::vector<std::string_view>;
// By local and remote address.
using Connections = std::map<std::pair<std::string, std::string>, ino_t>;

// The columns of /proc/net/tcp and udp, and of /proc/net/unix.
enum InetField : size_t { kLocal = 1, kRemote = 2, kSocketState = 3, kInetInode = 9 };
enum UnixField : size_t { kFlags = 3, kUnixInode = 6 };
constexpr std::string_view kListenText = "0A";
constexpr std::string_view kAcceptsFlag = "00010000";

// One end of a connection may have an IPv4 address mapped into IPv6.
std::string Unmapped(std::string_view address) {
  constexpr std::string_view kMapped = "0000000000000000FFFF0000";
  return std::string(address.substr(address.starts_with(kMapped) ? kMapped.size() : 0));
}

void ReadInet(const fs::path& file, Socket::Family family, Sockets& sockets,
              Connections& connections) {
  const std::string text = ReadKernelFile(file);
  for (const std::string_view line : SplitAt('\n', text)) {
    const Fields fields = SplitAt(' ', line);
    const ino_t inode =
        fields.size() > kInetInode ? LeadingNumber(fields[kInetInode]).value_or(0) : 0;
    if (inode == 0) continue;
    Socket& socket = sockets[inode] = {family, fields[kSocketState] == kListenText};
    const std::string_view port = fields[kRemote].substr(fields[kRemote].find(':') + 1);
    std::from_chars(port.begin(), port.end(), socket.remote_port, 16);
    if (family == Socket::Family::kTcp && !socket.is_listening) {
      connections[{Unmapped(fields[kLocal]), Unmapped(fields[kRemote])}] = inode;
    }
  }
}

}  // namespace

OpenFiles OpenFilesOf(pid_t pid) {
  const fs::path folder = fmt::format("/proc/{}/fd", pid);
  OpenFiles files;
  for (const int file : NumbersIn(folder)) {
    // Unlike stat, this never waits for a file system.
    std::error_code closed;
    const std::string target = fs::read_symlink(folder / std::to_string(file), closed);
    files.has_rdma_device |= target.starts_with("/dev/infiniband/uverbs");
    const ino_t inode =
        LeadingNumber(std::string_view(target).substr(target.find('[') + 1)).value_or(0);
    if (target.starts_with("socket:[")) files.sockets[file] = inode;
    if (target.starts_with("pipe:[")) files.pipes[file] = inode;
  }
  return files;
}

Sockets ReadSockets(const fs::path& net) {
  Sockets sockets;
  Connections connections;
  for (const std::string version : {"", "6"}) {
    ReadInet(net / ("tcp" + version), Socket::Family::kTcp, sockets, connections);
    ReadInet(net / ("udp" + version), Socket::Family::kUdp, sockets, connections);
  }
  for (const auto& [ends, inode] : connections) {
    const auto other = connections.find({ends.second, ends.first});
    if (other != connections.end()) sockets[inode].peer = other->second;
  }
  const std::string text = ReadKernelFile(net / "unix");
  for (const std::string_view line : SplitAt('\n', text)) {
    const Fields fields = SplitAt(' ', line);
    if (fields.size() <= kUnixInode) continue;
    if (const std::optional<int64_t> inode = LeadingNumber(fields[kUnixInode])) {
      sockets[*inode] = {Socket::Family::kUnix, fields[kFlags] == kAcceptsFlag};
    }
  }
  return sockets;
}

void FindUnixPeers(Sockets& sockets) {
  const unix_diag_req request{
      .sdiag_family = AF_UNIX, .udiag_states = ~0U, .udiag_show = UDIAG_SHOW_PEER};
  std::ignore = DumpSockets(&request, sizeof request, [&](nlmsghdr* answer) {
    const auto found = sockets.find(static_cast<unix_diag_msg*>(NLMSG_DATA(answer))->udiag_ino);
    const std::string_view bytes = AttributeOf(answer, sizeof(unix_diag_msg), UNIX_DIAG_PEER);
    uint32_t peer = 0;
    if (found == sockets.end() || bytes.size() != sizeof peer) return;
    std::memcpy(&peer, bytes.data(), sizeof peer);
    found->second.peer = peer;
  });
}

int64_t RdmaBytes(const fs::path& devices) {
  // InfiniBand counts words of four bytes, and Amazon's EFA has counters of its own.
  constexpr std::pair<const char*, int> kCounters[] = {{"counters/port_rcv_data", 4},
                                                       {"counters/port_xmit_data", 4},
                                                       {"hw_counters/rx_bytes", 1},
                                                       {"hw_counters/tx_bytes", 1}};
  int64_t bytes = 0;
  std::error_code error;
  for (fs::directory_iterator device(devices, error), end; !error && device != end;
       device.increment(error)) {
    for (const int port : NumbersIn(device->path() / "ports")) {
      for (const auto& [name, unit] : kCounters) {
        const fs::path file = device->path() / "ports" / std::to_string(port) / name;
        bytes += unit * LeadingNumber(ReadKernelFile(file)).value_or(0);
      }
    }
  }
  return bytes;
}

}  // namespace gpurewind::recorder
