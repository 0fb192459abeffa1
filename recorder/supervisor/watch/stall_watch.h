// Takes stacks when a job goes quiet, and prints a report when it has stalled.
#pragma once

#include <functional>

#include "recorder/supervisor/watch/outside_wait.h"
#include "recorder/supervisor/watch/stacks.h"
#include "recorder/supervisor/watch/ticker.h"
#include "recorder/supervisor/watch/watch_options.h"

namespace gpurewind::recorder {

class StallWatch {
 public:
  // `store_all` starts to bring all evidence to disk, and gives a test of whether it has arrived.
  using StoreAll = std::function<std::function<bool()>()>;

  StallWatch(WatchOptions options, const std::filesystem::path& ring_folder, const JobView& job,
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
    // In a row, up to the last: with the same Python stacks; and with main threads that sleep there
    // and move no data.
    int equal_rounds = 0;
    int idle_rounds = 0;
    std::vector<std::vector<StackFrame>> stacks;
    int64_t traffic = 0;
  };

  // Only the last can end the job.
  enum class Stillness {
    kNone,
    kOthersWork,  // the workers' main threads sleep, and something else moves
    kSpin,        // only a worker's CPU is busy, on one Python line
    kBusyDevice,  // nothing is seen to move, and operations may be finishing between two markers
    kComplete,
  };

  // A time of one stillness.
  struct Spell {
    Stillness stillness = Stillness::kNone;
    Time since = 0;
    Time next_round = kNever;
    bool waits_outside = false;
    bool was_announced = false;
  };

  Time Tick();
  void TakePulses(Time now);
  std::vector<pid_t> Workers() const;
  std::vector<pid_t> Everyone() const { return PidsOf(job_.processes()); }
  std::vector<ThreadStacks> TakeRound(Time time, const char* reason, const std::vector<pid_t>& pids,
                                      StackDepth depth);
  bool MayTakeRound(Time now);
  void LookAtFailures(Time now);
  void LookAtLull(Time now);
  Stillness StillnessAt(Time now) const;
  void LookAtSpell(Time now);
  void BeginSpell(Time now, Stillness stillness);
  void RevisitSpell(Time now);
  void EndSpell(Time now, bool has_moved);
  std::optional<OutsideWait> LookForOutsideWait();
  void NoteStall(Time now);
  void Announce(Time now, const std::string& news);
  void PrintReport();
  void KillJob();

  const WatchOptions options_;
  const JobView& job_;
  EvidenceLog& log_;
  StoreAll store_all_;
  PulseTaker pulses_;
  StallDetector detector_;
  Time asleep_since_;

  std::set<pid_t> faulted_;
  std::set<std::string> outlined_files_;
  Lull lull_;
  Time rounds_paid_until_ = 0;
  Spell spell_;
  int reports_ = 0;
  int notices_ = 0;
  std::atomic<bool> has_failure_ = false;
  std::atomic<bool> has_killed_ = false;
  Ticker ticker_;
};

}  // namespace gpurewind::recorder
