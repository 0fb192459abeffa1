// Puts several machines' times on one clock. No rank can finish an all-reduce before every other
// has begun it, which bounds how far two clocks are apart, from both sides.
#pragma once

#include <span>

#include "trace/model/trace.h"

namespace gpurewind::inline trace {

// A collective that needs all its ranks, as one of them saw it.
struct ClockSample {
  uint64_t communicator;
  int64_t sequence;
  Time started_after;
  Time ended_by;  // or kNever
  bool is_measured;
};

// The latest ones, since clocks drift and a run's end matters most.
std::vector<ClockSample> ClockSamplesOf(const Process& process, const Names& names);

struct ClockAlignment {
  Time shift = 0;             // to add to the clock's times
  std::optional<Time> error;  // against the reference; absent if nothing ties the two
  int64_t collectives = 0;
};

// Takes each clock's samples. The reference is the first clock that has any.
std::vector<ClockAlignment> AlignOnCollectives(std::span<const std::vector<ClockSample>> clocks);

// Shifts the times of a recording's sessions and processes, and says so in session facts.
// `wall_offsets` holds what was added to each session's monotonic times.
void AlignClocks(Trace& trace, std::span<const Time> wall_offsets);

// The sessions that read one clock.
struct Node {
  StringId host = 0;
  std::vector<Index> sessions;
  ClockAlignment clock;  // as AlignClocks left it
};

std::vector<Node> NodesOf(const TraceInfo& trace);

// How far apart two processes' times must be for their order to be certain. Absent if they were on
// different machines, and no collective ties their clocks.
std::optional<Time> ClockErrorBetween(const TraceInfo& trace, const ProcessInfo& one,
                                      const ProcessInfo& other);

}  // namespace gpurewind::inline trace
