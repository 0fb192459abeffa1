#include "trace/derived/memory_owners.h"

#include <algorithm>
#include <map>

namespace gpurewind::inline trace {

namespace {

void AddTo(MemoryOwner& owner, int64_t bytes, int64_t blocks) {
  owner.bytes = CappedSum(owner.bytes, bytes);
  owner.blocks += blocks;
}

}  // namespace

void OwnerTally::Add(StackId stack, int64_t bytes, int64_t blocks) {
  AddTo(by_stack_[stack], bytes, blocks);
}

std::vector<MemoryOwner> OwnerTally::LargestFirst() const {
  std::map<Site, MemoryOwner> by_site;
  for (const auto& [stack, held] : by_stack_) {
    const Site site = SiteOf(names_, stack);
    AddTo(by_site.try_emplace(site, site).first->second, held.bytes, held.blocks);
  }
  if (by_site.size() == 1 && by_site.contains(Site())) return {};
  std::vector<MemoryOwner> owners;
  owners.reserve(by_site.size());
  for (const auto& [site, owner] : by_site) owners.push_back(owner);
  std::ranges::stable_sort(owners, std::greater(), &MemoryOwner::bytes);
  return owners;
}

std::vector<MemoryOwner> OwnersAtPeak(const BlockHistory& history, const Names& names) {
  OwnerTally owners(names);
  for (const BlockLife* block : history.BlocksAt(history.peak())) {
    const MemoryEvent& allocation = history.event(block->allocated);
    if (!block->IsAwaitingAt(history.peak())) owners.Add(allocation.stack, RequestOf(allocation));
  }
  return owners.LargestFirst();
}

}  // namespace gpurewind::inline trace
