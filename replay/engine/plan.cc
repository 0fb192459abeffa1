#include "replay/engine/plan.h"

#include <algorithm>
#include <charconv>

#include "pacing/limit_facts.h"

namespace gpurewind {
namespace {

QueueLimits RecordedLimits(const Trace& trace) {
  QueueLimits limits;
  for (const auto& [key, limit] : kLimitFacts) {
    const std::string_view text = FactOf(trace.facts, key);
    std::from_chars(text.begin(), text.end(), limits.*limit);
    limits.*limit = std::max<int64_t>(limits.*limit, 0);
  }
  return limits;
}

}  // namespace

std::optional<Time> ProcessPlan::EndOfReplay(Time last_step, bool played_every_step) const {
  if (!played_every_step) return last_step;
  if (!process->end || host.steps.empty()) return process->end;
  return last_step + std::clamp<Time>(*process->end - host.last, 0, kLargestValue - last_step);
}

std::optional<ChosenAllocator> ChooseAllocator(const MemorySpace& space, const Settings& settings) {
  if (space.is_host) return ChosenAllocator{{.make = PinnedModel()}, true};
  Result<AllocatorModel> recorded = ParseAllocator(space.recorded_allocator);
  if (settings.allocator) {
    return ChosenAllocator{*settings.allocator,
                           recorded.ok() && recorded->identity == settings.allocator->identity};
  }
  if (recorded.ok()) return ChosenAllocator{std::move(*recorded), true};
  if (space.recorded_allocator.empty() && !settings.capacity && !settings.reuse_at_completion) {
    return std::nullopt;
  }
  ChosenAllocator fallback{*ParseAllocator("torch"), !space.recorded_allocator.empty()};
  if (fallback.is_recorded) {
    fallback.model.caveats.push_back("the recorded settings are not modelled: " +
                                     recorded.status().message());
  }
  return fallback;
}

Plan MakePlan(const Trace& trace) {
  Plan plan{.trace = &trace, .recorded_limits = RecordedLimits(trace)};
  const std::string_view origin = FactOf(trace.facts, kOriginFact);
  plan.processes.reserve(trace.processes.size());
  std::vector<const StreamOrder*> orders;
  for (const Process& process : trace.processes) {
    ProcessPlan& part = plan.processes.emplace_back(&process, FindStreamOrder(process));
    part.memory = BuildMemoryProgram(process, origin == kRecordedOrigin || origin == kReplayOrigin);
    part.host = BuildHostProgram(process, trace.names, part.order, part.memory.serves_allocator);
    orders.push_back(&part.order);
  }
  plan.meetings = FindMeetings(trace, orders);
  return plan;
}

}  // namespace gpurewind
