// What each thread of a process did, as actions for a cursor to play.
#pragma once

#include <vector>

#include "replay/engine/host_actions.h"
#include "replay/engine/recorded_timing.h"

namespace gpurewind::replay {

struct HostProgram {
  Time start = 0;
  Time last = 0;  // the end of the last action
  size_t action_count = 0;
  std::vector<HostActionList> threads;  // the last is for the actions of no thread
};

// `serves_allocator` marks the calls that the recorded allocator made for itself.
HostProgram BuildHostProgram(const Process& process, const Names& names, const StreamOrder& order,
                             const RecordedTiming& timing,
                             const std::vector<bool>& serves_allocator);

}  // namespace gpurewind::replay
