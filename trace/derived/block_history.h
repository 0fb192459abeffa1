// The life of every block and segment of one memory. The report's breakdown, the owners at the
// peak, the viewer's map and an exact replay's relocation are all queries on this.
//
// A moment is a number of rows of the process's memory table: "at 10" is after its first ten.
#pragma once

#include <functional>
#include <span>

#include "trace/model/trace.h"

namespace gpurewind::inline trace {

// No card holds this much, and sums of it cannot overflow.
inline constexpr int64_t kMaxBlock = int64_t{1} << 41;

// What an allocation takes up. PyTorch's snapshots give only the request, which it rounds to 512.
int64_t FootprintOf(const MemoryEvent& allocation);

// The size that was asked for, where the trace has it.
int64_t RequestOf(const MemoryEvent& allocation);

struct BlockLife {
  uint64_t address;
  int64_t bytes;        // its footprint
  int64_t live_before;  // the footprints of all that was live when it was allocated
  // Rows, or kNoIndex for what has not happened. Between the last two, the block is awaiting.
  Index allocated;
  Index freed = kNoIndex;
  Index reusable = kNoIndex;
  // The first block that was allocated after its free.
  Index freed_before = kNoIndex;
  // Whether anything happened to the memory while it was awaiting.
  bool was_held_up = false;

  bool IsAwaitingAt(Index rows) const { return freed < rows && reusable >= rows; }
};

// Unmapping the middle of a segment ends it, and its two ends are born as new ones.
struct SegmentLife {
  uint64_t address;
  int64_t bytes;
  Index origin;  // the row that reserved it
  Index born;
  Index gone = kNoIndex;
};

struct Hole {
  size_t segment;  // in its layout
  uint64_t address;
  int64_t bytes;
};

struct MemoryLayout {
  // Mapped pages that touch are one segment, if they have the same stream and pool. Blocks that lie
  // in no segment are given as runs of touching ones.
  struct Segment {
    uint64_t address;
    int64_t bytes;
    bool is_reserved;  // false for such a run
    Index stream = kNoIndex;
    uint32_t pool = 0;
    std::vector<const BlockLife*> blocks;  // live or awaiting, by address
  };

  // Those that an ordinary request could use, so none for a graph's private pool.
  std::vector<Hole> HolesIn(size_t segment) const;
  std::optional<Hole> LargestHole() const;

  std::vector<Segment> segments;  // by address
};

class BlockHistory {
 public:
  BlockHistory() = default;
  // Of the events that `counts`. The process must outlive it.
  BlockHistory(const Process& process, const std::function<bool(const MemoryEvent&)>& counts);
  // Of the requests that stand for a device.
  static BlockHistory OfDevice(const Process& process, int16_t device);

  // Both are in the order of birth.
  std::span<const BlockLife> blocks() const { return blocks_; }
  std::span<const SegmentLife> segments() const { return segments_; }
  const Process& process() const { return *process_; }
  const MemoryEvent& event(Index row) const { return process_->memory[row]; }

  // The first moment at which the most was requested.
  Index peak() const { return peak_; }

  // These take time by what is alive then, and not by the length of the history.
  std::vector<const BlockLife*> BlocksAt(Index rows) const;
  MemoryLayout LayoutAt(Index rows) const;

 private:
  class Builder;

  const Process* process_ = nullptr;
  std::vector<BlockLife> blocks_;
  std::vector<SegmentLife> segments_;
  // The last death in each page of those, so that dead pages are skipped.
  std::vector<Index> block_pages_;
  std::vector<Index> segment_pages_;
  Index peak_ = 0;
};

}  // namespace gpurewind::inline trace
