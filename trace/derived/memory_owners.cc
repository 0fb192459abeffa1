#include "trace/derived/memory_owners.h"

#include <algorithm>
#include <map>

namespace gpurewind::inline trace {

void OwnerTally::Add(StackId stack, int64_t bytes, int64_t blocks) {
  const std::span<const Frame> frames = names_.stack(stack);
  const Frame site = frames.empty() ? Frame() : frames.front();
  MemoryOwner& owner = by_site_.try_emplace(site, site).first->second;
  owner.bytes += std::min(bytes, kMaxValue - owner.bytes);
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
  const BlockHistory history = BlockHistory::OfDevice(process, device);
  OwnerTally owners(names);
  for (const BlockLife* block : history.BlocksAt(history.peak())) {
    const MemoryEvent& allocation = history.event(block->allocated);
    if (!block->IsAwaitingAt(history.peak())) owners.Add(allocation.stack, RequestOf(allocation));
  }
  return owners.LargestFirst();
}

}  // namespace gpurewind::inline trace
