#include "trace/derived/block_history.h"

#include <algorithm>
#include <map>

#include "base/check.h"
#include "trace/derived/series.h"
#include "trace/model/flat_map.h"

namespace gpurewind::inline trace {
namespace {

constexpr int64_t kTorchRounding = 512;
constexpr size_t kLivesInPage = 256;

int64_t BoundedSize(int64_t bytes) { return std::clamp<int64_t>(bytes, 0, kMaxBlock); }

uint64_t EndOfRange(uint64_t address, int64_t bytes) {
  return address + std::min<uint64_t>(bytes, UINT64_MAX - address);
}

template <typename Life>
std::vector<Index> LastDeaths(const std::vector<Life>& lives, Index Life::* death) {
  std::vector<Index> pages((lives.size() + kLivesInPage - 1) / kLivesInPage);
  for (size_t i = 0; i < lives.size(); ++i) {
    pages[i / kLivesInPage] = std::max(pages[i / kLivesInPage], lives[i].*death);
  }
  return pages;
}

// By address.
template <typename Life>
std::vector<const Life*> AliveAt(Index rows, const std::vector<Life>& lives,
                                 const std::vector<Index>& pages, Index Life::* birth,
                                 Index Life::* death) {
  std::vector<const Life*> alive;
  for (size_t page = 0; page < pages.size() && lives[page * kLivesInPage].*birth < rows; ++page) {
    if (pages[page] < rows) continue;
    const size_t end = std::min(lives.size(), (page + 1) * kLivesInPage);
    for (size_t i = page * kLivesInPage; i < end; ++i) {
      if (lives[i].*birth < rows && lives[i].*death >= rows) alive.push_back(&lives[i]);
    }
  }
  std::ranges::stable_sort(alive, {}, &Life::address);
  return alive;
}

// Lengthens the last segment instead, if the new one continues it.
void AppendSegment(std::vector<MemoryLayout::Segment>& segments, MemoryLayout::Segment next,
                   bool may_join) {
  MemoryLayout::Segment* last = segments.empty() ? nullptr : &segments.back();
  if (!may_join || last == nullptr || EndOfRange(last->address, last->bytes) != next.address ||
      last->stream != next.stream || last->pool != next.pool) {
    return segments.push_back(std::move(next));
  }
  last->bytes = std::min(last->bytes + next.bytes, kMaxValue);
  last->blocks.insert(last->blocks.end(), next.blocks.begin(), next.blocks.end());
}

}  // namespace

int64_t FootprintOf(const MemoryEvent& allocation) {
  if (allocation.block != kUnknownSize) return BoundedSize(allocation.block);
  const int64_t bytes = BoundedSize(allocation.bytes);
  if (allocation.layer != MemoryLayer::Framework) return bytes;
  return (bytes + kTorchRounding - 1) / kTorchRounding * kTorchRounding;
}

int64_t RequestOf(const MemoryEvent& allocation) {
  return BoundedSize(allocation.bytes != kUnknownSize ? allocation.bytes : allocation.block);
}

class BlockHistory::Builder {
 public:
  explicit Builder(BlockHistory& history)
      : history_(history), blocks_(history.blocks_), segments_(history.segments_) {}

  void Apply(const MemoryEvent& event, Index row) {
    switch (event.action) {
      case MemoryAction::Allocate:
        Allocate(event, row);
        break;
      case MemoryAction::FreeRequested:
        if (const Index* open = open_blocks_.Find(BlockOf(event))) Free(blocks_[*open], row);
        break;
      case MemoryAction::FreeCompleted:
        // A pool may have handed the address out again, to a block that this is not about.
        if (const Index* open = open_blocks_.Find(BlockOf(event));
            open != nullptr && blocks_[*open].freed != kNoIndex) {
          End(event, row);
        }
        break;
      case MemoryAction::Free:
        End(event, row);
        break;
      case MemoryAction::SegmentAllocate:
      case MemoryAction::SegmentMap:
        Release(event, row);
        Reserve({event.address, BoundedSize(event.bytes), row, row});
        break;
      case MemoryAction::SegmentFree:
      case MemoryAction::SegmentUnmap:
        Release(event, row);
        break;
      default:
        break;
    }
    previous_row_ = row;
  }

 private:
  void Allocate(const MemoryEvent& event, Index row) {
    End(event, row);  // in case its last free is not in the trace, or not complete
    open_blocks_[BlockOf(event)] = static_cast<Index>(blocks_.size());
    blocks_.push_back({event.address, FootprintOf(event), live_, row});
    live_ += blocks_.back().bytes;
    requested_ += RequestOf(event);
    if (requested_ <= most_requested_) return;
    most_requested_ = requested_;
    history_.peak_ = row + 1;
  }

  void Free(BlockLife& block, Index row) {
    if (block.freed != kNoIndex) return;
    block.freed = row;
    block.freed_before = static_cast<Index>(blocks_.size());
    live_ -= block.bytes;
    requested_ -= RequestOf(history_.event(block.allocated));
  }

  void End(const MemoryEvent& event, Index row) {
    const std::optional<Index> open = open_blocks_.Take(BlockOf(event));
    if (!open) return;
    BlockLife& block = blocks_[*open];
    block.was_held_up = block.freed != kNoIndex && block.freed != previous_row_;
    Free(block, row);
    block.reusable = row;
  }

  void Reserve(const SegmentLife& segment) {
    if (segment.bytes <= 0) return;
    open_segments_[segment.address] = segments_.size();
    segments_.push_back(segment);
  }

  void Release(const MemoryEvent& event, Index row) {
    const uint64_t start = event.address;
    const uint64_t end = EndOfRange(start, std::max<int64_t>(BoundedSize(event.bytes), 1));
    for (auto after = open_segments_.lower_bound(end); after != open_segments_.begin();
         after = open_segments_.lower_bound(end)) {
      const auto open = std::prev(after);
      const SegmentLife old = segments_[open->second];
      const uint64_t old_end = EndOfRange(old.address, old.bytes);
      if (old_end <= start) break;
      segments_[open->second].gone = row;
      open_segments_.erase(open);
      if (old_end > end) Reserve({end, static_cast<int64_t>(old_end - end), old.origin, row});
      if (old.address < start) {
        Reserve({old.address, static_cast<int64_t>(start - old.address), old.origin, row});
      }
    }
  }

  BlockHistory& history_;
  std::vector<BlockLife>& blocks_;
  std::vector<SegmentLife>& segments_;
  FlatMap<Index> open_blocks_;  // live or awaiting
  std::map<uint64_t, size_t> open_segments_;
  int64_t live_ = 0;
  int64_t requested_ = 0;
  int64_t most_requested_ = 0;
  Index previous_row_ = kNoIndex;
};

BlockHistory::BlockHistory(const Process& process,
                           const std::function<bool(const MemoryEvent&)>& counts)
    : process_(&process) {
  Builder builder(*this);
  for (Index row = 0; row < process.memory.size(); ++row) {
    if (counts(process.memory[row])) builder.Apply(process.memory[row], row);
  }
  block_pages_ = LastDeaths(blocks_, &BlockLife::reusable);
  segment_pages_ = LastDeaths(segments_, &SegmentLife::gone);
}

BlockHistory BlockHistory::OfDevice(const Process& process, int16_t device) {
  const bool has_framework = HasFrameworkMemory(process, device);
  return {process, [=](const MemoryEvent& event) {
            return event.device == device && CountsOnDevice(event, has_framework);
          }};
}

std::vector<const BlockLife*> BlockHistory::BlocksAt(Index rows) const {
  return AliveAt(rows, blocks_, block_pages_, &BlockLife::allocated, &BlockLife::reusable);
}

MemoryLayout BlockHistory::LayoutAt(Index rows) const {
  using Segment = MemoryLayout::Segment;
  std::vector<Segment> reserved;
  for (const SegmentLife* life :
       AliveAt(rows, segments_, segment_pages_, &SegmentLife::born, &SegmentLife::gone)) {
    const MemoryEvent& origin = event(life->origin);
    AppendSegment(reserved, {life->address, life->bytes, true, origin.stream, origin.pool},
                  origin.action == MemoryAction::SegmentMap);
  }
  std::vector<Segment> loose;
  for (const BlockLife* block : BlocksAt(rows)) {
    const auto after = std::ranges::upper_bound(reserved, block->address, {}, &Segment::address);
    if (after != reserved.begin() &&
        block->address < EndOfRange(after[-1].address, after[-1].bytes)) {
      after[-1].blocks.push_back(block);
    } else {
      AppendSegment(loose, {block->address, block->bytes, false, kNoIndex, 0, {block}}, true);
    }
  }
  std::ranges::move(loose, std::back_inserter(reserved));
  std::ranges::stable_sort(reserved, {}, &Segment::address);
  return {std::move(reserved)};
}

std::vector<Hole> MemoryLayout::HolesIn(size_t segment) const {
  CHECK(segment < segments.size());
  const Segment& range = segments[segment];
  std::vector<Hole> holes;
  if (range.pool != 0) return holes;
  uint64_t next = range.address;
  const auto hole_until = [&](uint64_t end) {
    if (end > next) holes.push_back({segment, next, static_cast<int64_t>(end - next)});
  };
  for (const BlockLife* block : range.blocks) {
    hole_until(block->address);
    next = std::max(next, EndOfRange(block->address, block->bytes));
  }
  hole_until(EndOfRange(range.address, range.bytes));
  return holes;
}

std::optional<Hole> MemoryLayout::LargestHole() const {
  std::optional<Hole> largest;
  for (size_t segment = 0; segment < segments.size(); ++segment) {
    for (const Hole& hole : HolesIn(segment)) {
      if (!largest || hole.bytes > largest->bytes) largest = hole;
    }
  }
  return largest;
}

}  // namespace gpurewind::inline trace
