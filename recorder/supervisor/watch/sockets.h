// The sockets that a process holds, and what is at their other ends.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <string>

namespace gpurewind::recorder {

struct OpenFiles {
  std::map<int, ino_t> sockets;  // by descriptor
  std::map<int, ino_t> pipes;
  bool has_rdma_device = false;
};

OpenFiles OpenFilesOf(pid_t pid);

struct Socket {
  enum class Family { kTcp, kUdp, kUnix };

  Family family = Family::kTcp;
  bool is_listening = false;
  uint16_t remote_port = 0;
  ino_t peer = 0;  // 0 if the other end is not known on this machine
};
using Sockets = std::map<ino_t, Socket>;

// From a process's `net` folder in /proc, which is that of its network namespace.
Sockets ReadSockets(const std::filesystem::path& net);

// Only sock_diag knows the peers of Unix sockets.
void FindUnixPeers(Sockets& sockets);

// What the machine's RDMA ports have sent and received.
int64_t RdmaBytes(const std::filesystem::path& devices = "/sys/class/infiniband");

}  // namespace gpurewind::recorder
