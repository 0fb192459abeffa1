#include "replay/gpu/exact/address_history.h"

#include <set>

#include "trace/derived/block_history.h"

namespace gpurewind::replay::gpu {
namespace {

using Kind = Block::Kind;

uint64_t EndOf(uint64_t address, uint64_t bytes) {
  return address + std::min(bytes, UINT64_MAX - address);
}

bool IsFramework(const MemoryEvent& event, MemoryAction action) {
  return event.layer == MemoryLayer::Framework && event.action == action;
}

// Ranges that touch, joined. Each is given by its first address and its end.
std::map<uint64_t, uint64_t> Join(std::vector<std::pair<uint64_t, uint64_t>> ranges) {
  std::ranges::sort(ranges);
  std::map<uint64_t, uint64_t> runs;
  for (const auto& [first, end] : ranges) {
    if (runs.empty() || first > runs.rbegin()->second) runs[first] = end;
    runs.rbegin()->second = std::max(runs.rbegin()->second, end);
  }
  return runs;
}

}  // namespace

AddressHistory::AddressHistory(const ProcessPlan& plan, const Capture& capture, Listener listener)
    : listener_(std::move(listener)) {
  AddAllocations(plan);
  AddMappings(*plan.process, capture);
  for (const auto& [time, global] : capture.globals) {
    const stored::Global& place = global.value;
    Add(time,
        {Kind::kGlobal, place.device(), place.address(), place.size(), kNoIndex, kNoIndex, &global},
        place.size());
  }
  std::ranges::stable_sort(changes_, {}, &Change::time);
}

Index AddressHistory::Add(Time time, const Block& block, uint64_t extent) {
  const auto index = static_cast<Index>(blocks_.size());
  blocks_.push_back(block);
  changes_.push_back({time, index, block.address, EndOf(block.address, extent)});
  return index;
}

void AddressHistory::AddAllocations(const ProcessPlan& plan) {
  const std::vector<MemoryEvent>& events = plan.process->memory;
  std::set<std::pair<uint64_t, int64_t>> segments;
  for (const MemoryEvent& event : events) {
    if (IsFramework(event, MemoryAction::SegmentAllocate)) {
      segments.emplace(event.address, event.bytes);
    }
  }
  const BlockHistory history(*plan.process, [](const MemoryEvent& event) {
    return event.layer != MemoryLayer::Virtual && event.layer != MemoryLayer::FrameworkPinned;
  });
  // A graph goes on using blocks of its private pool that the program has freed, so there the
  // segments count instead.
  const auto is_private = [&](Index row) {
    return events[row].layer == MemoryLayer::Framework && events[row].pool != 0;
  };
  // By row. A free has the row of its allocation beside it.
  std::vector<std::pair<Index, Index>> rows;
  const auto add = [&](Index allocated, Index freed, bool was_freed) {
    rows.emplace_back(allocated, kNoIndex);
    if (was_freed) rows.emplace_back(freed, allocated);
  };
  for (const BlockLife& block : history.blocks()) {
    const MemoryEvent& event = events[block.allocated];
    const bool is_segment =
        event.layer == MemoryLayer::Direct && segments.contains({event.address, event.bytes});
    if (is_segment || is_private(block.allocated)) continue;
    add(block.allocated, block.freed,
        block.freed != kNoIndex && events[block.freed].action != MemoryAction::Allocate);
  }
  for (const SegmentLife& segment : history.segments()) {
    if (!is_private(segment.born) || segment.born != segment.origin ||
        events[segment.born].action != MemoryAction::SegmentAllocate) {
      continue;
    }
    add(segment.born, segment.gone,
        segment.gone != kNoIndex && events[segment.gone].action == MemoryAction::SegmentFree);
  }
  std::ranges::sort(rows);
  std::vector<Index> block_of(events.size());
  for (const auto& [row, allocated] : rows) {
    const MemoryEvent& event = events[row];
    if (allocated != kNoIndex) {
      changes_.push_back({.time = event.time, .block = block_of[allocated], .free = row});
      continue;
    }
    const bool is_modelled = plan.memory.steps[row].space != kNoIndex && !is_private(row);
    const Kind kind = is_modelled                           ? Kind::kModelled
                      : event.layer == MemoryLayer::Pinned  ? Kind::kPinned
                      : event.layer == MemoryLayer::Managed ? Kind::kManaged
                                                            : Kind::kDevice;
    const int64_t bytes = RequestedBytes(event);
    block_of[row] =
        Add(event.time, {kind, event.device, event.address, static_cast<uint64_t>(bytes), row},
            std::max(bytes, event.block));
  }
}

// A kernel may run from one mapping on into the next, so neighbours become one block.
void AddressHistory::AddMappings(const Process& process, const Capture& capture) {
  std::vector<std::pair<uint64_t, uint64_t>> ranges;
  std::vector<std::pair<Time, stored::Mapping>> mappings;
  for (const MemoryEvent& event : process.memory) {
    if (!IsFramework(event, MemoryAction::SegmentMap) || event.bytes <= 0) continue;
    ranges.emplace_back(event.address, EndOf(event.address, event.bytes));
    if (event.pool != 0) {
      mappings.emplace_back(event.time,
                            stored::Mapping(event.address, event.bytes, event.device, true));
    }
  }
  const std::map<uint64_t, uint64_t> frameworks = Join(std::exchange(ranges, {}));
  for (const auto& [time, mapping] : capture.mappings) {
    const auto after = frameworks.upper_bound(mapping.address());
    const bool is_segment =
        after != frameworks.begin() && mapping.address() < std::prev(after)->second;
    if (mapping.is_mapped() && !is_segment) mappings.emplace_back(time, mapping);
  }

  ranges.reserve(mappings.size());
  for (const auto& [time, mapping] : mappings) {
    ranges.emplace_back(mapping.address(), EndOf(mapping.address(), mapping.size()));
  }
  std::map<uint64_t, Index> runs;
  for (const auto& [first, end] : Join(ranges)) {
    runs[first] = static_cast<Index>(blocks_.size());
    blocks_.push_back({Kind::kDevice, kNoDevice, first, end - first});
  }
  for (size_t i = 0; i < mappings.size(); ++i) {
    const Index block = std::prev(runs.upper_bound(ranges[i].first))->second;
    blocks_[block].device = mappings[i].second.device();
    changes_.push_back({mappings[i].first, block, ranges[i].first, ranges[i].second});
  }
}

void AddressHistory::AdvanceTo(Time time) {
  for (; next_change_ < changes_.size() && changes_[next_change_].time <= time; ++next_change_) {
    const Change& change = changes_[next_change_];
    if (change.free != kNoIndex) {
      blocks_[change.block].free = change.free;
      listener_.freed(change.block);
    } else if (change.from < change.to) {
      Take(change);
    }
  }
}

void AddressHistory::Take(const Change& change) {
  const auto split_at = [&](uint64_t address) {
    const auto after = owners_.lower_bound(address);
    if (after == owners_.begin() || std::prev(after)->second.end <= address) return after;
    Owned& cut = std::prev(after)->second;
    return owners_.emplace_hint(after, address, Owned{std::exchange(cut.end, address), cut.block});
  };
  const auto first = split_at(change.from);
  const auto end = split_at(change.to);
  for (auto old = first; old != end; ++old) listener_.reused(old->second.block, change.block);
  owners_.emplace_hint(owners_.erase(first, end), change.from, Owned{change.to, change.block});
}

Index AddressHistory::OwnerOf(uint64_t address) const {
  const auto after = owners_.upper_bound(address);
  if (after == owners_.begin() || std::prev(after)->second.end <= address) return kNoIndex;
  return std::prev(after)->second.block;
}

Index AddressHistory::Find(uint64_t address, Index neighbour) const {
  if (owners_.empty() || address < owners_.begin()->first) return kNoIndex;
  const auto is_live = [&](Index block) {
    return block != kNoIndex && blocks_[block].free == kNoIndex;
  };
  const Index holder = OwnerOf(address);
  if (is_live(holder)) return holder;
  const Index before = OwnerOf(address - 1);
  return is_live(before) && (holder == kNoIndex || before == neighbour) ? before : holder;
}

}  // namespace gpurewind::replay::gpu
