// A table in the ring folder, in which each process counts what it sends and receives. /proc/PID/io
// leaves those calls out, and the kernel has a count only for TCP connections that are still open.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>

namespace gpurewind::recorder {

inline constexpr char kSocketCountsFile[] = "sockets";

struct SocketCounts {
  // Heartbeats are shorter, and a hung job's store may answer thousands of them.
  static constexpr int64_t kMinCounted = 512;
  static constexpr uint32_t kRows = 1024;

  struct Row {
    std::atomic<int64_t> bytes;
    std::atomic<int64_t> answers;  // new connections on which something was received
  };

  // Processes that share a row only seem to move together.
  Row& RowOf(pid_t pid) { return rows[static_cast<uint32_t>(pid) % kRows]; }

  Row rows[kRows];
};

}  // namespace gpurewind::recorder
