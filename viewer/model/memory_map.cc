#include "viewer/model/memory_map.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "trace/derived/series.h"
#include "trace/model/labels.h"

namespace gpurewind::viewer {
namespace {

void FindOwners(MemoryMap& map, const Process& process, const Names& names) {
  std::map<StackId, Site> sites;
  std::map<Site, std::pair<MapOwner, std::vector<MapBlock*>>> by_site;
  for (MapSegment& segment : map.segments) {
    for (MapBlock& block : segment.blocks) {
      const auto [site, is_new] = sites.try_emplace(process.memory[block.row].stack);
      if (is_new) site->second = SiteOf(names, site->first);
      auto& [owner, blocks] = by_site[site->second];
      int64_t& held = block.is_awaiting ? owner.awaiting : owner.live;
      held = CappedSum(held, block.bytes);
      ++owner.blocks;
      blocks.push_back(&block);
    }
  }
  std::vector<std::pair<MapOwner, std::vector<MapBlock*>>> sorted;
  for (auto& [site, entry] : by_site) {
    auto& [owner, blocks] = entry;
    owner.site = site == Site() ? "(no call site)" : CallSite(names, site);
    const size_t folders = owner.site.find_last_of("/\\", owner.site.find(':', 2));
    owner.brief = owner.site.starts_with('<') || folders == std::string::npos
                      ? owner.site
                      : owner.site.substr(folders + 1);
    owner.stack = process.memory[std::ranges::max(blocks, {}, &MapBlock::bytes)->row].stack;
    sorted.push_back(std::move(entry));
  }
  std::ranges::stable_sort(sorted, std::greater(), [](const auto& entry) {
    return CappedSum(entry.first.live, entry.first.awaiting);
  });
  for (auto& [owner, blocks] : sorted) {
    for (MapBlock* block : blocks) block->owner = map.owners.size();
    map.owners.push_back(std::move(owner));
  }
}

}  // namespace

MemoryMaps::MemoryMaps(const Process& process, int16_t device)
    : process_(&process), history_(BlockHistory::OfDevice(process, device)) {
  const bool has_framework = HasFrameworkMemory(process, device);
  for (Index row = 0; row < process.memory.size(); ++row) {
    const MemoryEvent& event = process.memory[row];
    if (Has(event.flags, MemoryFlag::HeldAtStart) && starting_events_ == row) ++starting_events_;
    if (event.action == MemoryAction::OutOfMemory && event.device == device &&
        CountsOnDevice(event, has_framework)) {
      failures_.push_back(row);
    }
  }
}

MemoryMap MemoryMaps::At(const Names& names, Time time) const {
  if (process_ == nullptr) return {};
  const std::vector<MemoryEvent>& rows = process_->memory;
  MemoryMap map{.has_layout = !history_.segments().empty()};
  Index events = std::ranges::upper_bound(rows, time, {}, &MemoryEvent::time) - rows.begin();
  const auto later = std::ranges::lower_bound(failures_, events);
  if (later != failures_.begin() && rows[later[-1]].time == time) {
    events = later[-1];
    map.failure = &rows[events];
  }
  events = std::max(events, starting_events_);

  const MemoryLayout layout = history_.LayoutAt(events);
  for (const MemoryLayout::Segment& segment : layout.segments) {
    MapSegment drawn{segment.address, segment.bytes, {}, segment.stream};
    for (const BlockLife* block : segment.blocks) {
      drawn.blocks.push_back(
          {block->address, block->bytes, block->allocated, block->IsAwaitingAt(events)});
    }
    for (const Hole& hole : layout.HolesIn(map.segments.size()))
      map.free = CappedSum(map.free, hole.bytes);
    map.total = CappedSum(map.total, segment.bytes);
    map.segments.push_back(std::move(drawn));
  }
  map.largest_hole = layout.LargestHole();
  FindOwners(map, *process_, names);
  return map;
}

void AssignHues(MemoryMap& map, const MemoryMap& before, size_t hues) {
  const std::span largest = std::span(map.owners).first(std::min(hues, map.owners.size()));
  std::vector<bool> is_taken(hues);
  for (MapOwner& owner : largest) {
    const auto old = std::ranges::find(before.owners, owner.site, &MapOwner::site);
    if (old == before.owners.end() || !old->hue || is_taken[*old->hue]) continue;
    owner.hue = old->hue;
    is_taken[*owner.hue] = true;
  }
  for (MapOwner& owner : largest) {
    if (owner.hue) continue;
    owner.hue = std::find(is_taken.begin(), is_taken.end(), false) - is_taken.begin();
    is_taken[*owner.hue] = true;
  }
}

std::vector<size_t> SortOwners(const MemoryMap& map, OwnerOrder order, bool descending) {
  const auto key = [&](size_t place) {
    const MapOwner& owner = map.owners[place];
    const int64_t numbers[] = {0, owner.live, owner.awaiting, owner.blocks,
                               CappedSum(owner.live, owner.awaiting)};
    return std::pair(numbers[static_cast<size_t>(order)],
                     order == OwnerOrder::kSite ? std::string_view(owner.brief) : "");
  };
  std::vector<size_t> places(map.owners.size());
  std::iota(places.begin(), places.end(), 0);
  std::ranges::stable_sort(
      places, [&](size_t a, size_t b) { return descending ? key(b) < key(a) : key(a) < key(b); });
  return places;
}

}  // namespace gpurewind::viewer
