#include "analysis/diagnose/memory/memory_ledger.h"

#include <algorithm>

namespace gpurewind {
namespace {

constexpr int64_t kSmallestBlock = 512;

int64_t Bounded(int64_t bytes) { return std::clamp<int64_t>(bytes, 0, kLargestBlock); }

int64_t BlockSize(const MemoryEvent& event) {
  if (event.block != kUnknownSize) return Bounded(event.block);
  const int64_t bytes = Bounded(event.bytes);
  if (event.layer != MemoryLayer::Framework) return bytes;
  return (bytes + kSmallestBlock - 1) / kSmallestBlock * kSmallestBlock;
}

bool IsInGraphPool(const MemoryEvent& event) {
  return event.layer == MemoryLayer::Framework && event.pool != 0;
}

}  // namespace

void MemoryLedger::Apply(const MemoryEvent& event) {
  switch (event.action) {
    case MemoryAction::Allocate:
      Allocate(event);
      break;
    case MemoryAction::Free:
    case MemoryAction::FreeRequested:
    case MemoryAction::FreeCompleted:
      Free(event);
      break;
    case MemoryAction::SegmentAllocate:
    case MemoryAction::SegmentMap:
      AddSegment(event);
      break;
    case MemoryAction::SegmentFree:
    case MemoryAction::SegmentUnmap:
      RemoveRange(event.address, event.address + Bounded(event.bytes));
      break;
    case MemoryAction::ReservedLevel:
      pool_levels_[event.pool] = Bounded(event.bytes);
      break;
    case MemoryAction::SetLimit:
      limits_[event.pool] = Bounded(event.bytes);
      break;
    default:
      break;
  }
  previous_ = &event;
}

void MemoryLedger::Allocate(const MemoryEvent& event) {
  Free(event);  // in case its last free is not in the trace
  blocks_[KeyOf(event)] = {&event, static_cast<Index>(lifetimes_.size())};
  lifetimes_.push_back({.time = event.time,
                        .bytes = BlockSize(event),
                        .level = level_,
                        .stack = event.stack,
                        .thread = event.thread,
                        .held_at_start = Has(event.flags, MemoryFlag::HeldAtStart)});
  level_ += lifetimes_.back().bytes;
  peak_ = std::max(peak_, level_);
  just_completed_ = 0;
}

void MemoryLedger::Free(const MemoryEvent& event) {
  const auto block = blocks_.find(KeyOf(event));
  if (block == blocks_.end()) return;
  Lifetime& lifetime = lifetimes_[block->second.lifetime];
  if (!block->second.is_awaiting) {
    level_ -= lifetime.bytes;
    lifetime.freed_before = static_cast<Index>(lifetimes_.size());
  } else if (previous_->action != MemoryAction::FreeRequested ||
             previous_->address != event.address) {
    just_completed_ += lifetime.bytes;
  }
  block->second.is_awaiting = true;
  if (event.action != MemoryAction::FreeRequested) blocks_.erase(block);
}

void MemoryLedger::AddSegment(const MemoryEvent& event) {
  has_segments_ = true;
  uint64_t start = event.address;
  uint64_t end = start + Bounded(event.bytes);
  if (end <= start) return;
  RemoveRange(start, end);
  if (event.action == MemoryAction::SegmentMap) {
    maps_pages_ = true;
    const auto joins = [&](const Segment& other) {
      return other.stream == event.stream && other.pool == event.pool;
    };
    if (const auto next = segments_.find(end); next != segments_.end() && joins(next->second)) {
      end = segments_.extract(next).mapped().end;
    }
    if (const auto after = segments_.lower_bound(start); after != segments_.begin()) {
      const auto& [its_start, before] = *std::prev(after);
      if (before.end == start && joins(before)) start = its_start;
    }
  }
  segments_[start] = {end, event.stream, event.pool};
}

void MemoryLedger::RemoveRange(uint64_t start, uint64_t end) {
  if (end <= start) return;
  for (const uint64_t cut : {start, end}) {
    const auto after = segments_.lower_bound(cut);
    if (after == segments_.begin()) continue;
    Segment& segment = std::prev(after)->second;
    if (segment.end <= cut) continue;
    segments_[cut] = segment;
    segment.end = cut;
  }
  segments_.erase(segments_.lower_bound(start), segments_.lower_bound(end));
}

void MemoryLedger::FindHoles(const Names& names, MemoryAutopsy& autopsy) const {
  std::vector<const MemoryEvent*> blocks;
  blocks.reserve(blocks_.size());
  for (const auto& [key, block] : blocks_) blocks.push_back(block.allocation);
  std::ranges::sort(blocks, {}, &MemoryEvent::address);

  OwnerTally pinning(names);
  for (const auto& [start, segment] : segments_) {
    if (segment.pool != 0) continue;
    Hole hole{.segment = static_cast<int64_t>(segment.end - start)};
    const MemoryEvent* largest = nullptr;
    uint64_t free_from = start;
    const auto close_at = [&](uint64_t address) {
      if (address > free_from) hole.bytes = std::max<int64_t>(hole.bytes, address - free_from);
    };
    for (auto block = std::ranges::lower_bound(blocks, start, {}, &MemoryEvent::address);
         block != blocks.end() && (*block)->address < segment.end; ++block) {
      close_at((*block)->address);
      free_from = (*block)->address + BlockSize(**block);
      hole.pinning += BlockSize(**block);
      if (largest == nullptr || BlockSize(**block) > BlockSize(*largest)) largest = *block;
    }
    close_at(segment.end);
    if (largest == nullptr) {
      autopsy.releasable += hole.segment;
    } else if (hole.segment > hole.pinning) {
      pinning.Add(largest->stack, hole.segment - hole.pinning);
    }
    if (hole.bytes > autopsy.largest_hole.bytes) autopsy.largest_hole = hole;
    if (segment.stream == autopsy.failure.stream) {
      autopsy.usable_hole = std::max(autopsy.usable_hole, hole.bytes);
    }
  }
  autopsy.pinning_owners = pinning.LargestFirst();
}

void MemoryLedger::Describe(const Names& names, MemoryAutopsy& autopsy) const {
  OwnerTally live(names);
  OwnerTally awaiting(names);
  int64_t pooled = 0;  // in blocks that were cut from reserved memory
  for (const auto& [key, block] : blocks_) {
    const MemoryEvent& event = *block.allocation;
    const int64_t bytes = BlockSize(event);
    (block.is_awaiting ? awaiting : live).Add(event.stack, bytes);
    if (IsInGraphPool(event) && has_segments_) continue;
    (block.is_awaiting ? autopsy.awaiting : autopsy.live) += bytes;
    autopsy.awaiting_blocks += block.is_awaiting ? 1 : 0;
    if (!block.is_awaiting) autopsy.requested += event.bytes >= 0 ? Bounded(event.bytes) : bytes;
    if (event.layer == MemoryLayer::Framework && event.block == kUnknownSize) {
      autopsy.knows_blocks = false;
    }
    if (event.layer == MemoryLayer::Pool || autopsy.has_framework) pooled += bytes;
  }
  int64_t reserved = 0;
  for (const auto& [start, segment] : segments_) {
    (segment.pool != 0 ? autopsy.graph_pools : reserved) += Bounded(segment.end - start);
  }
  // A recorder that fell back on block sizes gives levels from then on.
  if (!pool_levels_.empty()) reserved = autopsy.graph_pools = 0;
  for (const auto& [pool, level] : pool_levels_) reserved += level;
  autopsy.knows_segments = has_segments_ && pool_levels_.empty();
  if (has_segments_ || !pool_levels_.empty() || pooled == 0) {
    autopsy.cached = std::max<int64_t>(reserved - pooled, 0);
  }
  if (autopsy.knows_segments) FindHoles(names, autopsy);

  const uint32_t pool = autopsy.has_framework ? 0 : autopsy.failure.pool;
  if (const auto limit = limits_.find(pool); limit != limits_.end()) autopsy.limit = limit->second;
  autopsy.is_expandable = maps_pages_;
  autopsy.earlier_peak = peak_;
  autopsy.flushed = autopsy.has_framework && !autopsy.is_on_host ? just_completed_ : 0;
  autopsy.live_owners = live.LargestFirst();
  autopsy.awaiting_owners = awaiting.LargestFirst();
}

}  // namespace gpurewind
