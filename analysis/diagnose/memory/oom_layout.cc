#include "analysis/diagnose/memory/oom_layout.h"

#include <algorithm>

namespace gpurewind {
namespace {

void DescribeHoles(const BlockHistory& history, const MemoryLayout& layout, const Names& names,
                   MemoryAutopsy& autopsy) {
  const std::optional<Hole> largest = layout.LargestHole();
  OwnerTally pinning(names);
  for (size_t index = 0; index < layout.segments.size(); ++index) {
    const MemoryLayout::Segment& segment = layout.segments[index];
    if (!segment.is_reserved || segment.pool != 0) continue;
    int64_t held = 0;
    for (const BlockLife* block : segment.blocks) held += block->bytes;
    if (segment.blocks.empty()) {
      autopsy.releasable += segment.bytes;
    } else if (segment.bytes > held) {
      const BlockLife* biggest = std::ranges::max(segment.blocks, {}, &BlockLife::bytes);
      pinning.Add(history.event(biggest->allocated).stack, segment.bytes - held);
    }
    if (largest && largest->segment == index) {
      autopsy.largest_hole = {largest->bytes, segment.bytes, held};
    }
    if (segment.stream != autopsy.failure.stream) continue;
    for (const Hole& hole : layout.HolesIn(index)) {
      autopsy.usable_hole = std::max(autopsy.usable_hole, hole.bytes);
    }
  }
  autopsy.pinning_owners = pinning.LargestFirst();
}

// Returns what the blocks take of the memory that an allocator has reserved.
int64_t DescribeBlocks(const BlockHistory& history, const Names& names, MemoryAutopsy& autopsy) {
  OwnerTally live(names);
  OwnerTally awaiting(names);
  int64_t pooled = 0;
  for (const BlockLife* block : history.BlocksAt(kNoIndex)) {
    const MemoryEvent& event = history.event(block->allocated);
    const bool is_frameworks = event.layer == MemoryLayer::Framework;
    // A private pool counts whole, as a part of its own.
    if (is_frameworks && event.pool != 0 && !history.segments().empty()) continue;
    const bool is_awaiting = block->IsAwaitingAt(kNoIndex);
    (is_awaiting ? awaiting : live).Add(event.stack, block->bytes);
    (is_awaiting ? autopsy.awaiting : autopsy.live) += block->bytes;
    autopsy.awaiting_blocks += is_awaiting ? 1 : 0;
    if (!is_awaiting) autopsy.requested += RequestOf(event);
    if (is_frameworks && event.block == kUnknownSize) autopsy.knows_blocks = false;
    if (event.layer == MemoryLayer::Pool || autopsy.has_framework) pooled += block->bytes;
  }
  autopsy.live_owners = live.LargestFirst();
  autopsy.awaiting_owners = awaiting.LargestFirst();
  return pooled;
}

void DescribePast(const BlockHistory& history, MemoryAutopsy& autopsy) {
  const bool waits_for_frees = autopsy.has_framework && !autopsy.is_on_host;
  for (const BlockLife& block : history.blocks()) {
    autopsy.earlier_peak = std::max(autopsy.earlier_peak, block.live_before + block.bytes);
    if (waits_for_frees && block.was_held_up && block.reusable > history.blocks().back().allocated) {
      autopsy.flushed += block.bytes;
    }
  }
  autopsy.is_expandable = std::ranges::any_of(history.segments(), [&](const SegmentLife& segment) {
    return history.event(segment.origin).action == MemoryAction::SegmentMap;
  });
}

}  // namespace

void DescribeLayout(const BlockHistory& history, const Names& names, MemoryAutopsy& autopsy) {
  const int64_t pooled = DescribeBlocks(history, names, autopsy);
  DescribePast(history, autopsy);
  // A recorder that fell back on block sizes gives levels from then on, in place of segments.
  autopsy.knows_segments = !history.segments().empty() && !autopsy.reserved_level;
  int64_t reserved = autopsy.reserved_level.value_or(0);
  if (autopsy.knows_segments) {
    const MemoryLayout layout = history.LayoutAt(kNoIndex);
    for (const MemoryLayout::Segment& segment : layout.segments) {
      if (!segment.is_reserved) continue;
      (segment.pool != 0 ? autopsy.graph_pools : reserved) += std::min(segment.bytes, kLargestBlock);
    }
    DescribeHoles(history, layout, names, autopsy);
  }
  if (autopsy.knows_segments || autopsy.reserved_level || pooled == 0) {
    autopsy.cached = std::max<int64_t>(reserved - pooled, 0);
  }
}

}  // namespace gpurewind
