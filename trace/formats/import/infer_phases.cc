#include "trace/formats/import/infer_phases.h"

#include <algorithm>
#include <set>

#include "base/lists/model_facts.h"
#include "schema/scopes/code_traits.h"
#include "trace/derived/steps.h"

namespace gpurewind::inline trace::formats {
namespace {

bool AsksForMemory(const MemoryEvent& event) {
  return event.action == MemoryAction::Allocate || event.action == MemoryAction::OutOfMemory;
}

// Returns the optimizers' ranges, without those that lie within another.
std::vector<Range> MarkPhases(Process& process, const Names& names) {
  std::ranges::stable_sort(process.ranges, {}, &Range::start);
  std::vector<Range> optimizers;
  for (Range& range : process.ranges) {
    if (range.kind != RangeKind::Annotation) continue;
    if (names[range.name].starts_with(kLoaderRange)) range.kind = RangeKind::Data;
    if (names[range.name].starts_with(kOptimizerRange) &&
        (optimizers.empty() || range.start >= optimizers.back().end)) {
      range.kind = RangeKind::Optimizer;
      optimizers.push_back(range);
    }
  }
  return optimizers;
}

// Optimizers of one class cannot be told apart, so a step also needs a backward pass of its own.
std::vector<StepMark> MarksOf(std::span<const Range> optimizers, std::span<const Time> backward) {
  std::vector<StepMark> marks;
  std::set<StringId> stepped;
  int32_t number = 0;
  Time last = 0;
  for (const Range& range : optimizers) {
    if (range.end == kNever) break;
    const auto next_backward = std::ranges::upper_bound(backward, last);
    const bool has_gradients = next_backward != backward.end() && *next_backward <= range.end;
    if (number == 0 || (stepped.contains(range.name) && (has_gradients || backward.empty()))) {
      ++number;
      stepped.clear();
    }
    stepped.insert(range.name);
    marks.push_back({range.end, number, StepUnit::Optimizer, range.thread});
    last = range.end;
  }
  return marks;
}

// Between a model's call and the backward pass lies the loss. Returns the times of backward passes.
std::vector<Time> PhaseRequests(Process& process, Names& names, std::span<const Range> optimizers) {
  const bool has_frames = std::ranges::any_of(process.memory, [&](const MemoryEvent& event) {
    return names.scope(event.stack).phase == Phase::Forward;
  });
  std::vector<Time> backward;
  Phase latest = Phase::Setup;
  const auto phase_of = [&](const MemoryEvent& event, bool is_held) {
    if (is_held) return event.stack != 0 ? Phase::Setup : Phase::Unknown;
    // An autograd thread has no Python frames.
    if (event.stack == 0 && has_frames && latest != Phase::Setup) return Phase::Backward;
    if (latest == Phase::Forward) return latest;
    const auto optimizer = std::ranges::lower_bound(optimizers, event.time, {}, &Range::end);
    if (optimizer != optimizers.end() && optimizer->start <= event.time) return Phase::Optimizer;
    const std::string_view op = names[names.scope(event.stack).op];
    if (schema::KindOfOperator(op) == schema::OperatorKind::kLayer) return Phase::Forward;
    return latest == Phase::Setup ? latest : Phase::Between;
  };
  for (MemoryEvent& event : process.memory) {
    if (!AsksForMemory(event)) continue;
    Scope scope = names.scope(event.stack);
    const bool is_held = Has(event.flags, MemoryFlag::HeldAtStart);
    if (scope.phase == Phase::Unknown) scope.phase = phase_of(event, is_held);
    if (!is_held && scope.phase != Phase::Between && scope.phase != Phase::Data)
      latest = scope.phase;
    if (!is_held && scope.phase == Phase::Backward) backward.push_back(event.time);
    event.stack = names.InternScope(event.stack, scope);
  }
  return backward;
}

// With no backward pass in sight, the model was only run.
void MarkEvaluation(Process& process, Names& names) {
  for (MemoryEvent& event : process.memory) {
    Scope scope = names.scope(event.stack);
    if (event.action != MemoryAction::Allocate || scope.phase != Phase::Forward) continue;
    scope.phase = Phase::Evaluation;
    event.stack = names.InternScope(event.stack, scope);
  }
}

}  // namespace

void InferPhases(Process& process, Names& names) {
  const std::vector<Range> optimizers = MarkPhases(process, names);
  const bool shows_model = std::ranges::any_of(process.memory, [&](const MemoryEvent& event) {
    const Scope& scope = names.scope(event.stack);
    return scope.phase != Phase::Unknown || scope.purpose != Purpose::Unknown;
  });
  std::vector<Time> backward =
      shows_model ? PhaseRequests(process, names, optimizers) : std::vector<Time>();
  if (shows_model && backward.empty()) MarkEvaluation(process, names);
  for (const Call& call : process.calls) {
    if (names.scope(call.stack).phase == Phase::Backward) backward.push_back(call.start);
  }
  std::ranges::sort(backward);
  const std::vector<StepMark> marks = MarksOf(optimizers, backward);
  if (marks.empty()) return;
  FindSteps(process, names, marks);
  // The file does not say how many steps came before it.
  for (Range& range : process.ranges) {
    if (range.kind == RangeKind::Step) range.status = 0;
  }
}

}  // namespace gpurewind::inline trace::formats
