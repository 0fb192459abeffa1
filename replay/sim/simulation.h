// Runs all ranks' cursors on simulated devices, in time order, so that equal inputs give equal
// results.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "replay/engine/memory_replay.h"
#include "replay/engine/plan.h"

namespace gpurewind::replay {

// At best a run fits through the recorded end: the trace cannot say what would have come next.
enum class Outcome { kFits, kOutOfMemory, kDeadlock, kFault, kUnknown };

std::string_view NameOf(Outcome outcome);

struct SpaceTotals {
  Index process;
  std::optional<int32_t> rank;
  const MemorySpace* space;
  MemoryTotals totals;
};

struct Run {
  Outcome outcome = Outcome::kFits;
  std::optional<Time> span;
  // The same, with the work that was still queued when the job died run to its end. Runs that leave
  // more or less of it undone compare fairly only by this.
  std::optional<Time> drained;
  Time driver_stall = 0;  // in launches that waited for room in the driver's queue
  std::vector<SpaceTotals> memory;
  // Memory that no model serves is copied, and so is its running out.
  bool keeps_recorded_failure = false;
  std::optional<Trace> trace;
  // By process and work, with Keep::kWorkTimes. The end is kNever for one that never ends.
  std::vector<std::vector<Interval>> work_times;

  // The space whose request failed first, or null.
  const SpaceTotals* failure() const;
  // On the fullest device; empty if none was modelled.
  std::optional<int64_t> peak_reserved() const;
  std::optional<int64_t> peak_pinned() const;
};

enum class Keep {
  kTotals,
  kTrace,
  kTraceWithoutBlocks,  // of a framework's memory, only what was reserved; the totals give the rest
  kWorkTimes,
};

Run Simulate(const Plan& plan, const Settings& settings, Keep keep);

}  // namespace gpurewind::replay
