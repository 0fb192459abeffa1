// Tells whether a job in which nothing moves is waiting for something outside it: a client, a
// remote service, or a disk that takes its checkpoint. A wait for another rank is no such thing.
#pragma once

#include <optional>

#include "recorder/supervisor/watch/evidence_log.h"
#include "recorder/supervisor/watch/pulse_taker.h"

namespace gpurewind::recorder {

enum class SocketPeer {
  kClients,  // it listens
  kOutside,
  kHelper,  // a process of the job that is no rank; or, for a Unix socket, one that is not known
  kRank,    // or its launcher
  kItself,
};

struct HeldSocket {
  SocketPeer peer = SocketPeer::kOutside;
  bool is_unix = false;
  pid_t helper = 0;
};

struct StillProcess {
  pid_t pid = 0;
  Role role;
  std::map<int, HeldSocket> sockets;  // by descriptor
  bool has_passing_traffic = false;   // over short connections or RDMA, with no socket to wait on
  std::vector<ThreadStacks> threads;
  std::map<int, ino_t> pipes;
};

struct OutsideWait {
  const char* name;  // of its observation, in base/lists/host_evidence.h
  pid_t pid;
};

// Reads the sockets of the processes that have `threads`. `rdma_moves` is about the whole machine.
std::vector<StillProcess> DescribeStill(const std::map<pid_t, Role>& roles,
                                        const std::vector<ThreadStacks>& threads, bool rdma_moves);

std::optional<OutsideWait> FindOutsideWait(const std::vector<StillProcess>& processes);

}  // namespace gpurewind::recorder
