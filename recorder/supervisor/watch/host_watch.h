// Follows the host's side of a job: each process's memory, the cgroup, shared memory and standard
// error. When a process dies, it stores their state at once, before the survivors clear up.
#pragma once

#include <functional>
#include <mutex>
#include <optional>

#include "base/cgroup.h"
#include "recorder/job_contract.h"
#include "recorder/supervisor/watch/cgroup_strangers.h"
#include "recorder/supervisor/watch/evidence_log.h"
#include "recorder/supervisor/watch/job_view.h"
#include "recorder/supervisor/watch/message_reader.h"
#include "recorder/supervisor/watch/ticker.h"
#include "recorder/supervisor/watch/watch_options.h"

namespace gpurewind::recorder {

class HostWatch {
 public:
  using OnDeath = std::function<void(const ProcessNotice&)>;

  // Takes the first readings, so call it before the job starts.
  HostWatch(const WatchOptions& options, std::filesystem::path ring_folder, const JobView& job,
            EvidenceLog& log);

  // `on_unreaped` hears of a death of which no parent has told: a hung parent never will.
  void Start(OnDeath on_unreaped);
  void Finish();

  // Any thread may call these.
  void NoteDeath(const ProcessNotice& death);
  // Stores all that is being held back; has_settled says when that is done.
  void Settle();
  bool has_settled() const { return settled_ == settle_requests_; }

 private:
  struct Watched {
    Time first_seen = 0;
    Time last_listed = 0;
    pid_t group = 0;
    std::string command;  // empty until it has been announced
    int renames = 0;
    int64_t resident = 0;  // when its memory was last read
    bool has_ended = false;
    bool is_mourned = false;
  };

  Time Tick();
  void ReadSharedMemory();
  void ReadMachine();
  void ReadProcesses(bool with_memory);
  void ReadProcess(pid_t pid, pid_t parent, Watched& watched, bool with_memory);
  void Mourn(const ProcessNotice& death);

  const std::filesystem::path ring_folder_;
  const JobView& job_;
  EvidenceLog& log_;
  OnDeath on_unreaped_;
  std::optional<MemoryCgroup> cgroup_;
  CgroupStrangers strangers_;
  std::optional<MessageReader> messages_;
  std::map<pid_t, Watched> processes_;
  std::optional<int64_t> oom_kills_;
  bool is_near_limit_ = false;
  int64_t shm_used_ = -1;
  Time next_reading_ = 0;
  Time next_memory_reading_ = 0;

  std::mutex mutex_;
  std::vector<ProcessNotice> deaths_;
  std::atomic<int> settle_requests_ = 0;
  std::atomic<int> settled_ = 0;
  Ticker ticker_;
};

}  // namespace gpurewind::recorder
