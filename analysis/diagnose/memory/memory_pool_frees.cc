#include "analysis/diagnose/memory/memory_pool_frees.h"

#include <algorithm>
#include <map>

#include "trace/derived/completion.h"
#include "trace/derived/stream_order.h"

namespace gpurewind::analysis {

std::vector<bool> FindUnprovenCompletions(const Process& process, Time moment) {
  const StreamOrder order = FindStreamOrder(process);
  const std::vector<Time> ends = KnownEnds(process);
  struct Free {
    uint64_t end;
    Index completion = kNoIndex;
  };
  std::map<std::pair<int16_t, uint64_t>, Free> unproven;  // by device and address
  for (Index row = 0; row < process.memory.size() && process.memory[row].time <= moment; ++row) {
    const MemoryEvent& event = process.memory[row];
    if (event.layer != MemoryLayer::Pool) continue;
    const std::pair place(event.device, event.address);
    const uint64_t end = event.address + std::max<int64_t>(event.bytes, 1);
    if (event.action == MemoryAction::FreeRequested) {
      const auto is_unfinished = [&](Index work) {
        return ends[order.works[work].first_operation] > moment;
      };
      if (std::ranges::any_of(order.queued[row], is_unfinished)) unproven[place] = {end};
    } else if (event.action == MemoryAction::FreeCompleted) {
      if (const auto free = unproven.find(place); free != unproven.end()) {
        free->second.completion = row;
      }
    } else if (event.action == MemoryAction::Allocate) {
      // That the pool handed the memory out again is proof enough.
      auto after = unproven.lower_bound({event.device, end});
      while (after != unproven.begin() && std::prev(after)->first.first == event.device &&
             std::prev(after)->second.end > event.address) {
        after = unproven.erase(std::prev(after));
      }
    }
  }
  std::vector<bool> is_unproven(process.memory.size());
  for (const auto& [place, free] : unproven) {
    if (free.completion != kNoIndex) is_unproven[free.completion] = true;
  }
  return is_unproven;
}

}  // namespace gpurewind::analysis
