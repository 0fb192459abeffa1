#include "viewer/model/memory_map.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <unordered_map>

#include "trace/derived/series.h"
#include "trace/model/labels.h"

namespace gpurewind::viewer {
namespace {

constexpr size_t kPage = 256;

int64_t Plus(int64_t a, int64_t b) { return a + std::min(b, kLargestValue - a); }

uint64_t EndOf(uint64_t address, int64_t bytes) {
  return address + std::min<uint64_t>(bytes, UINT64_MAX - address);
}

// PyTorch's snapshots give only the request, which takes up whole multiples of 512 bytes.
int64_t FootprintOf(const MemoryEvent& event) {
  if (event.block != kUnknownSize) return event.block;
  const int64_t bytes = std::max<int64_t>(event.bytes, 0);
  return event.layer == MemoryLayer::Framework ? (bytes + 511) / 512 * 512 : bytes;
}

void FindOwners(MemoryMap& map, const Process& process, const Names& names) {
  std::map<Frame, std::pair<MapOwner, std::vector<MapBlock*>>> by_site;
  for (MapSegment& segment : map.segments) {
    for (MapBlock& block : segment.blocks) {
      const std::span<const Frame> frames = names.stack(process.memory[block.row].stack);
      auto& [owner, blocks] = by_site[frames.empty() ? Frame() : frames.front()];
      int64_t& held = block.is_awaiting ? owner.awaiting : owner.live;
      held = Plus(held, block.bytes);
      ++owner.blocks;
      blocks.push_back(&block);
    }
  }
  std::vector<std::pair<MapOwner, std::vector<MapBlock*>>> sorted;
  for (auto& [site, entry] : by_site) {
    auto& [owner, blocks] = entry;
    owner.site = site == Frame() ? "(no call site)" : CallSite(names, site);
    const size_t folders = owner.site.find_last_of("/\\", owner.site.find(':', 2));
    owner.brief = owner.site.substr(folders == std::string::npos ? 0 : folders + 1);
    owner.stack = process.memory[std::ranges::max(blocks, {}, &MapBlock::bytes)->row].stack;
    sorted.push_back(std::move(entry));
  }
  std::ranges::stable_sort(sorted, std::greater(), [](const auto& entry) {
    return Plus(entry.first.live, entry.first.awaiting);
  });
  for (auto& [owner, blocks] : sorted) {
    for (MapBlock* block : blocks) block->owner = map.owners.size();
    map.owners.push_back(std::move(owner));
  }
}

void FindHoles(MemoryMap& map, size_t index) {
  const MapSegment& segment = map.segments[index];
  uint64_t next = segment.address;
  const auto hole_until = [&](uint64_t end) {
    if (end <= next) return;
    const auto bytes = static_cast<int64_t>(end - next);
    map.free = Plus(map.free, bytes);
    if (!map.largest_hole || bytes > map.largest_hole->bytes) {
      map.largest_hole = {index, next, bytes};
    }
  };
  for (const MapBlock& block : segment.blocks) {
    hole_until(block.address);
    next = std::max(next, EndOf(block.address, block.bytes));
  }
  hole_until(EndOf(segment.address, segment.bytes));
}

// Lengthens the last segment if the range touches it and may join it.
void AddRange(std::vector<MapSegment>& segments, MapSegment range, bool may_join) {
  if (!may_join || segments.empty() ||
      EndOf(segments.back().address, segments.back().bytes) != range.address) {
    return segments.push_back(std::move(range));
  }
  MapSegment& last = segments.back();
  last.bytes = Plus(last.bytes, range.bytes);
  last.blocks.insert(last.blocks.end(), range.blocks.begin(), range.blocks.end());
}

}  // namespace

class MemoryHistory::Builder {
 public:
  explicit Builder(MemoryHistory& history)
      : history_(history), blocks_(history.blocks_.lives), segments_(history.segments_.lives) {}

  void Apply(const MemoryEvent& event, Index row) {
    auto& open = open_blocks_[event.layer];
    switch (event.action) {
      case MemoryAction::Allocate:
        End(open, event.address, row);
        open[event.address] = blocks_.size();
        blocks_.push_back({event.address, FootprintOf(event), row});
        break;
      case MemoryAction::FreeRequested:
        if (const auto block = open.find(event.address); block != open.end()) {
          blocks_[block->second].freed = row;
          // A pool may hand the address out again before this free completes.
          awaiting_.emplace(std::pair(event.layer, event.address), block->second);
          open.erase(block);
        }
        break;
      case MemoryAction::FreeCompleted:
        if (const auto block = awaiting_.lower_bound({event.layer, event.address});
            block != awaiting_.end() && block->first == std::pair(event.layer, event.address)) {
          blocks_[block->second].gone = row;
          awaiting_.erase(block);
        }
        break;
      case MemoryAction::Free:
        End(open, event.address, row);
        break;
      case MemoryAction::SegmentAllocate:
      case MemoryAction::SegmentMap:
        Release(event, row);
        Reserve(event.address, event.bytes, row);
        break;
      case MemoryAction::SegmentFree:
      case MemoryAction::SegmentUnmap:
        Release(event, row);
        break;
      case MemoryAction::OutOfMemory:
        history_.failures_.push_back(row);
        break;
      default:
        break;
    }
  }

 private:
  using OpenBlocks = std::unordered_map<uint64_t, size_t>;

  void End(OpenBlocks& open, uint64_t address, Index row) {
    if (const auto block = open.extract(address)) {
      blocks_[block.mapped()].freed = blocks_[block.mapped()].gone = row;
    }
  }

  void Reserve(uint64_t address, int64_t bytes, Index row) {
    if (bytes <= 0) return;
    open_segments_[address] = segments_.size();
    segments_.push_back({address, bytes, row});
  }

  // An unmap may take the middle of a range, whose ends then live on as new ones.
  void Release(const MemoryEvent& event, Index row) {
    const uint64_t end = EndOf(event.address, std::max<int64_t>(event.bytes, 1));
    for (auto after = open_segments_.lower_bound(end); after != open_segments_.begin();) {
      const auto open = std::prev(after);
      const Life old = segments_[open->second];
      const uint64_t old_end = EndOf(old.address, old.bytes);
      if (old_end <= event.address) break;
      segments_[open->second].gone = row;
      open_segments_.erase(open);
      if (old_end > end) Reserve(end, static_cast<int64_t>(old_end - end), row);
      if (old.address < event.address) {
        Reserve(old.address, static_cast<int64_t>(event.address - old.address), row);
      }
      after = open_segments_.lower_bound(end);
    }
  }

  MemoryHistory& history_;
  std::vector<Life>& blocks_;
  std::vector<Life>& segments_;
  std::map<MemoryLayer, OpenBlocks> open_blocks_;
  std::multimap<std::pair<MemoryLayer, uint64_t>, size_t> awaiting_;
  std::map<uint64_t, size_t> open_segments_;
};

MemoryHistory::MemoryHistory(const Process& process, int16_t device) : process_(&process) {
  const bool has_framework = HasFrameworkMemory(process, device);
  Builder builder(*this);
  for (Index row = 0; row < process.memory.size(); ++row) {
    const MemoryEvent& event = process.memory[row];
    if (Has(event.flags, MemoryFlag::HeldAtStart) && starting_events_ == row) ++starting_events_;
    if (event.device == device && CountsOnDevice(event, has_framework)) builder.Apply(event, row);
  }
  blocks_.IndexPages();
  segments_.IndexPages();
}

void MemoryHistory::Lives::IndexPages() {
  last_gone.resize((lives.size() + kPage - 1) / kPage);
  for (size_t i = 0; i < lives.size(); ++i) {
    last_gone[i / kPage] = std::max(last_gone[i / kPage], lives[i].gone);
  }
}

std::vector<MemoryHistory::Life> MemoryHistory::Lives::Alive(Index events) const {
  std::vector<Life> alive;
  for (size_t page = 0; page < last_gone.size() && lives[page * kPage].born < events; ++page) {
    if (last_gone[page] < events) continue;
    for (size_t i = page * kPage; i < std::min(lives.size(), (page + 1) * kPage); ++i) {
      if (lives[i].born < events && lives[i].gone >= events) alive.push_back(lives[i]);
    }
  }
  std::ranges::stable_sort(alive, {}, &Life::address);
  return alive;
}

MemoryMap MemoryHistory::At(const Names& names, Time time) const {
  if (process_ == nullptr) return {};
  const std::vector<MemoryEvent>& rows = process_->memory;
  MemoryMap map{.has_layout = !segments_.lives.empty()};
  Index events = std::ranges::upper_bound(rows, time, {}, &MemoryEvent::time) - rows.begin();
  const auto later = std::ranges::lower_bound(failures_, events);
  if (later != failures_.begin() && rows[later[-1]].time == time) {
    events = later[-1];
    map.failure = &rows[events];
  }
  events = std::max(events, starting_events_);

  for (const Life& life : segments_.Alive(events)) {
    const MemoryEvent& birth = rows[life.born];
    AddRange(map.segments, {life.address, life.bytes, {}, birth.stream},
             birth.action != MemoryAction::SegmentAllocate);
  }
  std::vector<MapSegment> loose;
  for (const Life& life : blocks_.Alive(events)) {
    const MapBlock block{life.address, life.bytes, life.born, life.freed < events};
    const auto after =
        std::ranges::upper_bound(map.segments, life.address, {}, &MapSegment::address);
    if (after != map.segments.begin() && life.address < EndOf(after[-1].address, after[-1].bytes)) {
      after[-1].blocks.push_back(block);
    } else {
      AddRange(loose, {life.address, life.bytes, {block}}, true);
    }
  }
  std::ranges::move(loose, std::back_inserter(map.segments));
  std::ranges::stable_sort(map.segments, {}, &MapSegment::address);
  for (size_t i = 0; i < map.segments.size(); ++i) {
    map.total = Plus(map.total, map.segments[i].bytes);
    FindHoles(map, i);
  }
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
                               Plus(owner.live, owner.awaiting)};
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
