#include "analysis/diagnose/device/rejected_call.h"

#include <algorithm>
#include <map>

#include "trace/derived/endings.h"
#include "trace/derived/memory_owners.h"
#include "trace/derived/series.h"

namespace gpurewind::analysis {
namespace {

std::optional<int64_t> SizeIn(const WorkspaceEvent& event) {
  return event.bytes >= 0 ? std::optional(event.bytes) : std::nullopt;
}

void CountFrees(const Process& process, RejectedCall& call) {
  std::map<std::pair<int16_t, uint32_t>, int64_t> pool_levels;
  for (const MemoryEvent& event : process.memory) {
    if (event.time > call.time) break;
    if (!CountsOnDevice(event, false)) continue;
    const int64_t bytes = std::clamp<int64_t>(event.bytes, 0, kMaxBlock);
    int64_t released = 0;
    if (event.action == MemoryAction::ReservedLevel) {
      released = std::exchange(pool_levels[{event.device, event.pool}], bytes) - bytes;
    } else if (event.action == MemoryAction::Free && event.layer != MemoryLayer::Pool) {
      released = bytes;
    }
    if (released <= 0 || event.time < *call.asked_at) continue;
    ++call.frees;
    call.freed += released;
  }
}

}  // namespace

std::shared_ptr<const RejectedCall> RejectedCallOf(const Process& process) {
  const std::vector<WorkspaceEvent>& events = process.workspaces;
  const auto last = std::ranges::find(events.rbegin(), events.rend(), WorkspaceAction::Supplied,
                                      &WorkspaceEvent::action);
  if (last == events.rend() || last->status == 0 || process.exit_code == 0 ||
      WorkedOnAfter(process, last->time)) {
    return nullptr;
  }
  RejectedCall call{.time = last->time, .name = last->name, .status = last->status};
  call.supplied = SizeIn(*last);
  const auto answers = [&](WorkspaceAction action) {
    return [&last, action](const WorkspaceEvent& event) {
      return event.action == action && event.problem == last->problem;
    };
  };
  if (const auto again =
          std::find_if(last.base(), events.end(), answers(WorkspaceAction::Requeried));
      again != events.end()) {
    call.needed = SizeIn(*again);
  }
  if (const auto query = std::find_if(last, events.rend(), answers(WorkspaceAction::Queried));
      query != events.rend()) {
    call.asked = SizeIn(*query);
    call.asked_at = query->time;
    CountFrees(process, call);
  }
  for (const Range& range : process.ranges) {
    if (range.kind == RangeKind::Library && range.name == call.name && range.start <= call.time) {
      call.stack = range.stack;
    }
  }
  return std::make_shared<RejectedCall>(call);
}

}  // namespace gpurewind::analysis
