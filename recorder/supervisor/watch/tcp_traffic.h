// Counts what a job's processes move over TCP, which /proc/PID/io leaves out for send and recv.
// The kernel keeps a count for each connection, and tells it to any user through sock_diag(7).
#pragma once

#include <sys/types.h>

#include <map>
#include <vector>

#include "base/status.h"
#include "schema/records.h"

namespace gpurewind::recorder {

class TcpTraffic {
 public:
  // Adds what has moved since the last look. A connection that carried only heartbeats adds
  // nothing, since a hung job's store may answer thousands of them.
  void Look(const std::vector<pid_t>& pids, Time now);
  // What moves from now until the next look will not count.
  void LookAway() { last_look_ = kNever; }

  // Received and sent.
  int64_t BytesOf(pid_t pid) const;
  // Why the last look could not see the connections.
  const Status& status() const { return status_; }

 private:
  Time last_look_ = kNever;
  std::map<ino_t, int64_t> by_connection_;
  std::map<pid_t, int64_t> by_process_;
  Status status_;
};

}  // namespace gpurewind::recorder
