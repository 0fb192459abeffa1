#pragma once

#include <map>
#include <queue>
#include <vector>

#include "replay/engine/host_program.h"

namespace gpurewind::replay {

struct TimedStep {
  Time start;
  Time end;
  Index thread;
  HostAction step;
};

// Takes a process's actions in recorded order, works out what each waited for and how long its
// thread thought before it, and appends them to the program.
class ActionLinker {
 public:
  ActionLinker(const Process& process, const Names& names, const StreamOrder& order,
               HostProgram& program);

  void Add(TimedStep timed);

 private:
  struct Mark {
    Time end = 0;
    Index step = kNoIndex;
    Index thread = kNoIndex;

    auto operator<=>(const Mark&) const = default;
  };

  struct DeviceState {
    Mark last_ended;  // among the calls of threads that launch on it
    Mark last_request;
    Mark last_issue;
  };

  struct ThreadState {
    Time free_from = 0;
    std::vector<DeviceState*> devices;  // that it launches on, by ordinal
    std::vector<Range> paced;
    int nccl_groups = 0;
    Time in_nccl_until = 0;
    bool has_launched_in_nccl = false;
  };

  void EnterRanges(Time time);
  DeviceState& StateOf(int16_t device);
  static Time PacedTime(const ThreadState& thread, Time from, Time to);

  const Process& process_;
  const Names& names_;
  const StreamOrder& order_;
  HostProgram& program_;
  std::vector<ThreadState> threads_;
  std::map<int16_t, DeviceState> devices_;
  std::pair<int16_t, DeviceState*> latest_device_{};
  std::vector<DeviceState*> launched_on_;  // by ordinal
  // Calls of launching threads that have begun, soonest end first.
  std::priority_queue<Mark, std::vector<Mark>, std::greater<>> running_;
  size_t next_range_ = 0;
};

}  // namespace gpurewind::replay
