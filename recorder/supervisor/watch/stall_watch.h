// Takes stacks when a job goes quiet, and prints a report when it has stalled.
#pragma once

#include <functional>

#include "recorder/supervisor/watch/evidence_log.h"
#include "recorder/supervisor/watch/job_view.h"
#include "recorder/supervisor/watch/stacks.h"
#include "recorder/supervisor/watch/stall_detector.h"
#include "recorder/supervisor/watch/tcp_traffic.h"
#include "recorder/supervisor/watch/ticker.h"
#include "recorder/supervisor/watch/watch_options.h"

namespace gpurewind {

class StallWatch {
 public:
  // `store_all` starts to bring all evidence to disk, and gives a test of whether it has arrived.
  using StoreAll = std::function<std::function<bool()>()>;

  StallWatch(WatchOptions options, std::filesystem::path trace_folder, const JobView& job,
             EvidenceLog& log, StoreAll store_all);

  void Start();
  void Finish();

  // Any thread may call this. If the process used a device, the others' stacks are taken.
  void NoteFailure(pid_t pid);

  bool has_killed() const { return has_killed_; }

 private:
  // Rounds of stacks while the devices get no work, at doubling intervals.
  struct Lull {
    Time since = 0;
    Time next_length = 0;
    int equal_rounds = 0;  // in a row, up to the last
    std::vector<std::vector<StackFrame>> stacks;
  };

  struct KnownRank {
    int32_t rank = -1;
    int32_t local_rank = -1;
    int looks = 0;
  };

  Time Tick();
  Time ShortWhile() const;
  void LookAtConnections(Time now);
  std::vector<ProcessPulse> TakePulses(Time now);
  bool HasOwnRank(pid_t pid) const;
  std::vector<pid_t> Workers() const;
  std::vector<pid_t> Everyone() const;
  std::vector<ThreadStacks> TakeRound(const char* reason, const std::vector<pid_t>& pids,
                                      StackDepth depth);
  bool MayTakeRound(Time now);
  void LookAtFailures(Time now);
  void LookAtLull(Time now);
  void LookAtStall(Time now);
  void AnnounceStall(Time now, Time length);
  void PrintReport();
  void KillJob();

  const WatchOptions options_;
  const std::filesystem::path trace_folder_;
  const JobView& job_;
  EvidenceLog& log_;
  StoreAll store_all_;
  StallDetector detector_;
  Time asleep_since_;

  JobView::Parents parents_;
  std::map<pid_t, DeviceUse> device_use_;
  std::map<pid_t, KnownRank> ranks_;
  std::set<pid_t> faulted_;
  TcpTraffic connections_;
  Time next_look_at_connections_ = 0;
  Lull lull_;
  Time rounds_paid_until_ = 0;

  Time stalled_since_ = kNever;
  bool is_spinning_ = false;
  Time next_stall_round_ = kNever;
  int reports_ = 0;
  std::atomic<bool> has_failure_ = false;
  std::atomic<bool> has_killed_ = false;
  Ticker ticker_;
};

}  // namespace gpurewind
