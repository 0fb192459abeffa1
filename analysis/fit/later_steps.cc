#include "analysis/fit/later_steps.h"

#include <algorithm>

#include "trace/derived/block_history.h"

namespace gpurewind::analysis {
namespace {

// Steps that log or clip ask for a little more than the others.
constexpr int64_t kVolumeForEachVariation = 50;
// Lengths have a long tail. Until this many steps show it, a sample may be so many times as long.
constexpr size_t kStepsThatShowTail = 50;
constexpr int64_t kUnseenLength = 4;

struct StepMemory {
  int64_t kept = 0;  // at its end
  int64_t peak = 0;
  int64_t volume = 0;  // all that it asked for
};

std::vector<StepMemory> StepsOf(const Process& process, int16_t device) {
  const BlockHistory history = BlockHistory::OfDevice(process, device);
  std::vector<int64_t> changes(process.memory.size());
  for (const BlockLife& block : history.blocks()) {
    changes[block.allocated] = RequestOf(history.event(block.allocated));
    if (block.freed != kNoIndex) changes[block.freed] = -changes[block.allocated];
  }
  std::vector<StepMemory> steps;
  size_t row = 0;
  int64_t level = 0;
  for (const Range& range : process.ranges) {
    if (range.kind != RangeKind::Step || range.end == kNever) continue;
    StepMemory& step = steps.emplace_back();
    for (; row < changes.size() && process.memory[row].time <= range.end; ++row) {
      level += changes[row];
      step.peak = std::max(step.peak, level);
      step.volume += std::max<int64_t>(changes[row], 0);
    }
    step.kept = level;
  }
  return steps;
}

// It never falls, and is still rising: at the last step, or more than once.
int64_t RiseEachStep(std::span<const StepMemory> steps, int64_t StepMemory::* figure) {
  if (steps.size() < 2 || !std::ranges::is_sorted(steps, {}, figure)) return 0;
  int64_t rises = 0;
  for (size_t i = 1; i < steps.size(); ++i) rises += steps[i].*figure > steps[i - 1].*figure;
  if (rises < 2 && steps.back().*figure == steps[steps.size() - 2].*figure) return 0;
  return (steps.back().*figure - steps.front().*figure) / (std::ssize(steps) - 1);
}

int64_t RoomForLargerStep(std::span<const StepMemory> steps) {
  std::vector<StepMemory> by_peak(steps.begin(), steps.end());
  std::ranges::sort(by_peak, std::greater(), &StepMemory::peak);
  const StepMemory& largest = by_peak.front();
  if (steps.size() < kStepsThatShowTail) return (kUnseenLength - 1) * (largest.peak - largest.kept);
  return 2 * (largest.peak - by_peak[by_peak.size() / 10].peak);
}

LaterSteps LaterStepsOf(std::span<const StepMemory> steps) {
  // The first makes the optimizer's state, and DDP's second its buckets.
  steps = steps.subspan(std::min<size_t>(steps.size() > 4 ? 2 : 1, steps.size()));
  if (steps.empty()) return {};
  LaterSteps later{.growth = RiseEachStep(steps, &StepMemory::kept)};
  const auto [least, most] = std::ranges::minmax(steps, {}, &StepMemory::volume);
  // A tensor that grows may not have reached the peak yet. One step that logs is no growth.
  const bool always_rises =
      std::ranges::adjacent_find(steps, std::greater_equal(), &StepMemory::volume) == steps.end();
  const int64_t rise = RiseEachStep(
      steps, always_rises && steps.size() > 2 ? &StepMemory::volume : &StepMemory::peak);
  // A peak alone also moves with the moment at which another thread lets go of a block.
  if (most.volume > least.volume && rise > later.growth) {
    later.grows_in_shape = rise > 2 * later.growth;
    later.growth = rise;
  }
  if ((most.volume - least.volume) * kVolumeForEachVariation > most.volume) {
    later.room = RoomForLargerStep(steps);
  }
  return later;
}

}  // namespace

LaterSteps LaterStepsOf(const Trace& trace) {
  LaterSteps worst;
  for (const Process& process : trace.processes) {
    for (const Device& device : process.devices) {
      const LaterSteps later = LaterStepsOf(StepsOf(process, device.ordinal));
      worst.room = std::max(worst.room, later.room);
      if (later.growth <= worst.growth) continue;
      worst.growth = later.growth;
      worst.grows_in_shape = later.grows_in_shape;
    }
  }
  return worst;
}

}  // namespace gpurewind::analysis
