#include "trace/formats/native/window_memory.h"

#include <algorithm>

#include "base/lists/trend_names.h"
#include "schema/retention/memory_history.h"
#include "trace/formats/native/window.h"

namespace gpurewind::inline trace {
namespace {

using schema::MemoryChange;

constexpr size_t kBatch = 1 << 16;

MemoryChange ChangeOf(const MemoryEvent& event) {
  return {event.time,  event.address, event.bytes,  event.block, event.stream, event.pool,
          event.stack, event.thread,  event.device, event.layer, event.action, event.flags};
}

MemoryEvent EventOf(const MemoryChange& change) {
  return {change.time(),   change.address(), change.bytes(),  change.block(),
          change.stream(), change.thread(),  change.stack(),  change.pool(),
          change.device(), change.layer(),   change.action(), change.flags()};
}

bool IsHeld(const MemoryEvent& event) { return Has(event.flags, MemoryFlag::HeldAtStart); }

// Takes a process's events and steps in order.
class MemoryFolding {
 public:
  // `steps` had ended by `start`.
  MemoryFolding(const Process& process, const Names& names, Time start, int64_t steps,
                bool counts_steps)
      : rest_(process.memory) {
    for (StackId id = 0; id < names.stack_count(); ++id) {
      if (names.Unscoped(id) != id) history_.trends().CountAs(id, names.Unscoped(id));
    }
    for (; !rest_.empty() && IsHeld(rest_.front()); rest_ = rest_.subspan(1)) {
      MemoryChange held = ChangeOf(rest_.front());
      held.mutate_time(1);  // before whatever a checkpoint carried over unfolded
      history_.held().Apply(held, history_.trends());
    }
    history_.trends().Restart(start, steps);
    for (const Range& range : process.ranges) {
      if (counts_steps && range.kind == RangeKind::Step && range.end != kNever) {
        history_.EndStep(range.end);
      }
    }
  }

  schema::MemoryHistory& FoldBefore(Time time) {
    for (size_t count = 1; !rest_.empty() && rest_.front().time < time; ++count) {
      history_.Add(ChangeOf(rest_.front()));
      if (count % kBatch == 0) history_.FoldBefore(rest_.front().time);
      rest_ = rest_.subspan(1);
    }
    history_.FoldBefore(time);
    return history_;
  }

  std::span<const MemoryEvent> rest() const { return rest_; }

 private:
  schema::MemoryHistory history_;
  std::span<const MemoryEvent> rest_;
};

std::vector<MemoryEvent> Window(MemoryFolding& folder, Time from) {
  schema::MemoryHistory& history = folder.FoldBefore(from);
  const std::span<const MemoryChange> unsettled = history.recent();
  // When a request failed is evidence.
  const bool has_failure =
      std::ranges::count(unsettled, MemoryAction::OutOfMemory, &MemoryChange::action) > 0;
  const Time start = has_failure ? unsettled.front().time() : from;

  std::vector<MemoryEvent> events;
  for (const MemoryChange& held : history.held().Changes(start)) {
    events.emplace_back(EventOf(held)).thread = kNoIndex;
  }
  events.reserve(events.size() + unsettled.size() + folder.rest().size());
  for (const MemoryChange& change : unsettled) {
    events.emplace_back(EventOf(change)).time = std::max(change.time(), start);
  }
  events.insert(events.end(), folder.rest().begin(), folder.rest().end());
  return events;
}

}  // namespace

void CutMemory(Process& process, Time from, Names& names) {
  const Gap* earlier = FindCut(process);
  const Time start = earlier != nullptr       ? earlier->end
                     : process.memory.empty() ? from
                                              : std::min(from, process.memory.front().time);
  const StringId steps_name = names.Intern(trend::kSteps);
  std::erase_if(process.trends, [&](const Trend& point) { return point.time > start; });
  int64_t steps = 0;
  for (const Trend& point : process.trends) {
    if (point.name == steps_name) steps = std::max(steps, point.value);
  }
  // Steps that were found from repetition in a window cannot be numbered from the run's start.
  const bool counts_steps = earlier == nullptr || steps > 0;

  MemoryFolding folder(process, names, start, steps, counts_steps);
  std::vector<MemoryEvent> window = Window(folder, from);
  if (const int64_t done = folder.FoldBefore(from).trends().steps(); done > steps) {
    process.trends.push_back({.time = from, .step = done, .value = done, .name = steps_name});
  }
  for (const schema::Trend& point : folder.FoldBefore(kNever).trends().Points()) {
    process.trends.push_back({point.time(), point.step(), std::max<int64_t>(point.value(), 0),
                              point.count(), names.Intern(trend::kNames[point.name()]),
                              point.stack(), point.device()});
  }
  process.memory = std::move(window);
}

}  // namespace gpurewind::inline trace
