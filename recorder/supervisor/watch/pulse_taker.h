// Reads what each of the job's processes has done so far, and which part it plays.
#pragma once

#include <filesystem>
#include <optional>

#include "base/file.h"
#include "recorder/supervisor/watch/job_view.h"
#include "recorder/supervisor/watch/stall_detector.h"
#include "recorder/supervisor/watch/tcp_traffic.h"

namespace gpurewind::recorder {

struct Role {
  bool is_worker = false;    // it uses a device, or is a rank
  bool has_rank = false;     // its own, or by inheritance
  bool is_launcher = false;  // it started ranks, and now only watches them
  // A worker, an ancestor of one, or any process of a job that has none. The others are helpers.
  bool leads = false;
  bool waits_for_device = false;
  bool is_stranded = false;   // a helper of workers that all wait for their devices
  bool was_answered = false;  // on a new connection, within the stall's time
};

class PulseTaker {
 public:
  // Makes the table of recorder/socket_counts.h, so call it before the job starts.
  PulseTaker(const JobView& job, const std::filesystem::path& ring_folder, Time stall_after);

  std::vector<ProcessPulse> Take(Time now, Time last_device_progress);

  // These are as of the last Take.
  const std::map<pid_t, Role>& roles() const { return roles_; }
  const std::map<pid_t, DeviceUse>& device_use() const { return device_use_; }
  // Why TCP connections could not be seen.
  const Status& tcp_status() const { return connections_.status(); }

 private:
  struct Known {
    int32_t rank = -1;
    int32_t local_rank = -1;
    int looks = 0;
    int64_t written = 0;
    int64_t writes = 0;
    int64_t saved = 0;
    int64_t answers = 0;
    Time last_answer = 0;
  };

  void LookAtConnections(Time now, Time last_device_progress);
  bool HasOwnRank(pid_t pid) const;
  void FindRoles(Time now);

  const JobView& job_;
  const Time stall_after_;
  std::optional<MappedFile> socket_counts_;
  Parents parents_;
  std::map<pid_t, DeviceUse> device_use_;
  std::map<pid_t, Known> known_;
  std::map<pid_t, Role> roles_;
  TcpTraffic connections_;
  Time next_look_at_connections_ = 0;
};

// Far shorter than a stall, and long enough to see something move.
Time ShortWhile(Time stall_after);

}  // namespace gpurewind::recorder
