// A process's steps.
#pragma once

#include "trace/model/trace.h"

namespace gpurewind::inline trace {

// Step `number` ends here, unless a later mark has the same number and unit.
struct StepMark {
  Time time;
  int32_t number;
  StepUnit unit;
  Index thread;
};

// Gives a normalized process its Step ranges, by the best StepUnit that it has. Leaves it alone if
// it has some, or if nothing shows any. A step that it did not complete never ends.
void FindSteps(Process& process, Names& names, std::span<const StepMark> marks = {});

// Empty if nothing is known of its steps.
std::optional<StepUnit> StepUnitOf(const Process& process);

// Of a window, only its own.
int64_t CompletedSteps(const Process& process);

// The number of the step that was under way, or was next, counted from the run's start.
std::optional<int64_t> StepAt(const Process& process, Time time);

// As opposed to one that was found from repetition.
inline bool IsMarkedStep(const Range& range) {
  return range.kind == RangeKind::Step && range.name != 0;
}

std::vector<Time> MarkedStepStarts(const Process& process);

// Whether the job shows its steps while it runs, as it must for a live limit on them.
bool HasMarkedSteps(const Trace& trace);

}  // namespace gpurewind::inline trace
