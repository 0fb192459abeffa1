#include "trace/derived/memory_owners.h"

#include <algorithm>
#include <map>

#include "trace/derived/series.h"

namespace gpurewind {
namespace {

using LiveBlocks = std::map<std::pair<MemoryLayer, uint64_t>, const MemoryEvent*>;

int64_t SizeOf(const MemoryEvent& event) {
  return std::max<int64_t>(event.bytes != kUnknownSize ? event.bytes : event.block, 0);
}

// Applies the events, and returns how many of them lead up to the peak.
size_t Apply(std::span<const MemoryEvent> events, int16_t device, bool has_framework,
             LiveBlocks& live) {
  double level = 0;
  double peak = 0;
  size_t peak_end = 0;
  for (const MemoryEvent& event : events) {
    if (event.device != device || !CountsOnDevice(event, has_framework)) continue;
    const bool allocates = event.action == MemoryAction::Allocate;
    if (!allocates && event.action != MemoryAction::Free &&
        event.action != MemoryAction::FreeRequested) {
      continue;
    }
    if (const auto old = live.extract({event.layer, event.address})) {
      level -= static_cast<double>(SizeOf(*old.mapped()));
    }
    if (!allocates) continue;
    live[{event.layer, event.address}] = &event;
    level += static_cast<double>(SizeOf(event));
    if (level > peak) {
      peak = level;
      peak_end = &event - events.data() + 1;
    }
  }
  return peak_end;
}

}  // namespace

void OwnerTally::Add(StackId stack, int64_t bytes, int64_t blocks) {
  const std::span<const Frame> frames = names_.stack(stack);
  const Frame site = frames.empty() ? Frame() : frames.front();
  MemoryOwner& owner = by_site_.try_emplace(site, site).first->second;
  owner.bytes += std::min(bytes, kLargestValue - owner.bytes);
  owner.blocks += blocks;
}

std::vector<MemoryOwner> OwnerTally::LargestFirst() const {
  if (by_site_.size() == 1 && by_site_.contains(Frame())) return {};
  std::vector<MemoryOwner> owners;
  owners.reserve(by_site_.size());
  for (const auto& [site, owner] : by_site_) owners.push_back(owner);
  std::ranges::stable_sort(owners, std::greater(), &MemoryOwner::bytes);
  return owners;
}

std::vector<MemoryOwner> OwnersAtPeak(const Process& process, const Names& names, int16_t device) {
  const bool has_framework = HasFrameworkMemory(process, device);
  LiveBlocks live;
  const size_t peak_end = Apply(process.memory, device, has_framework, live);
  live.clear();
  Apply(std::span(process.memory).first(peak_end), device, has_framework, live);

  OwnerTally owners(names);
  for (const auto& [place, event] : live) owners.Add(event->stack, SizeOf(*event));
  return owners.LargestFirst();
}

}  // namespace gpurewind
