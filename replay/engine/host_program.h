// A process's recorded timing, split into what a replay keeps (time spent thinking, in calls and on
// the device) and what it derives again (all waiting).
#pragma once

#include <vector>

#include "replay/trace/stream_order.h"

namespace gpurewind {

// Launches block at this many unfinished operations on a stream, unless the trace shows otherwise.
inline constexpr int64_t kUsualDriverQueue = 1022;

// There is one of these for nearly every event, so they are packed.
struct Step {
  enum class Kind : uint8_t { kCall, kMemory, kUnlaunchedWork, kEndOfTrainingStep };
  // Of `think` and `cost`: 73 years.
  static constexpr Time kLongest = (Time{1} << 61) - 1;

  Index row = 0;  // the call or the memory event
  Index work = kNoIndex;
  // Earlier steps of other threads: the one that this thread most likely waited for, and the one
  // that must go first to keep a device's launches, or its requests, in order.
  Index leader = kNoIndex;
  Index follows = kNoIndex;
  Time think : 62 = 0;  // before it begins, once `leader` and the thread's previous step are done
  Kind kind : 2 = Kind::kCall;
  Time cost : 62 = 0;        // of a call, after whatever it waits for
  bool waits : 1 = true;     // false if it waited only on the recorded allocator's behalf
  bool may_pace : 1 = true;  // false in the middle of an NCCL call
};
static_assert(sizeof(Step) == 32);

struct WorkTiming {
  Time latency = 0;  // least time from issue to start
  Time gap = 0;      // least time from the end of what it waits for; below 0 if they overlapped
  Time duration : 63 = 0;
  bool is_collective : 1 = false;
};

struct HostProgram {
  Time start = 0;
  Time last = 0;                            // the end of the last step
  std::vector<Step> steps;                  // in recorded order
  std::vector<std::vector<Index>> threads;  // each one's steps; the last is for those of no thread
  std::vector<WorkTiming> works;
  int64_t driver_queue = kUsualDriverQueue;  // 0 for none
  Time recorded_stall = 0;                   // in launches that waited for room in that queue
};

// `serves_allocator` marks the calls that the recorded allocator made for itself.
HostProgram BuildHostProgram(const Process& process, const Names& names, const StreamOrder& order,
                             const std::vector<bool>& serves_allocator);

}  // namespace gpurewind
