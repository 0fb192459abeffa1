// What a replay's child process tells its parent. Each entry is in shared memory as soon as it is
// written, so a child that faults or is killed loses nothing.
#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "base/child_process.h"
#include "replay/engine/memory_replay.h"
#include "replay/gpu/finding.h"

namespace gpurewind::replay::gpu {

enum class Phase : int32_t {
  kPreparing,
  kPlaying,
  kStalling,  // playing, and has queued a collective that no peer will join
  kFinished,
  kFaulted,
  kHung,
  kFailed,  // the replay itself went wrong, and has no result
};

// What the driver said of the device that stood in for a recorded one.
struct DeviceFacts {
  int16_t device = kNoDevice;
  int64_t free_at_start = 0;
  int64_t pool_peak = kUnknownSize;  // the most that the real stream-ordered pool reserved
  std::string name;
};

// A journal, less what went to a Sink.
struct Summary {
  Phase phase = Phase::kPreparing;
  Time last_step = 0;
  Time driver_stall = 0;
  Time host_delay = 0;
  int64_t nccl_calls = 0;
  bool played_every_step = false;
  Index oldest_unfinished = kNoIndex;  // of the works that were issued
  std::vector<std::optional<MemoryTotals>>
      totals;  // by memory space; empty where none was modelled
  std::vector<DeviceFacts> devices;
  std::vector<Finding> findings;
};

// Any thread may add entries. The setters must not overlap each other.
class Journal : public Sink {
 public:
  explicit Journal(const ProcessPlan& plan);

  void CallBegan(Index call, Time time) override;
  void CallEnded(Index call, Time time) override;
  void CallReturned(Index call, int32_t status) override;
  void WorkRan(Index work, Time start, Time end) override;
  void Memory(const MemoryEvent& event) override;
  void Paced(Index thread, Time start, Time end) override;
  void WorkIssued(Index work, int64_t nccl_calls);
  // The device idled for this long only because the replay was late.
  void HostDelayed(Time length);
  void Describe(const DeviceFacts& facts);  // again whenever they change
  void Report(const Finding& finding);

  void SetProgress(Time last_step, Time driver_stall);
  void SetTotals(Index space, const MemoryTotals& totals);
  void SetPlayedEveryStep();

  // Phases only advance, and the first of the last four is final. False if it was not taken.
  bool Enter(Phase phase);
  Phase phase() const;
  // Changes whenever the replay gets any further.
  int64_t progress() const;

  // What is complete so far. Another process of the same build can read it.
  std::string_view bytes() const;

 private:
  void Append(uint32_t kind, Index index, int64_t first, int64_t second,
              std::string_view payload = {});

  SharedMemory memory_;
  std::mutex appending_;
};

// Plays the entries into `sink`. Fails if they do not fit the plan.
Result<Summary> ReadJournal(std::string_view bytes, const ProcessPlan& plan, Sink& sink);

}  // namespace gpurewind::replay::gpu
