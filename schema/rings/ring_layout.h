// The files in a session's tmpfs folder, through which a job hands records to the supervisor.
// They outlive both, so their layout is part of the format.
#pragma once

#include <atomic>
#include <cstdint>

#include "schema/records.h"

namespace gpurewind::schema {

// Names the session's ring folder to the job.
inline constexpr char kRingFolderVariable[] = "GPUREWIND_RINGS";

inline constexpr char kBudgetFile[] = "budget";
inline constexpr char kLogSuffix[] = ".log";    // PID-IMAGE.log
inline constexpr char kRingSuffix[] = ".ring";  // PID-IMAGE.NUMBER.ring
// PID-IMAGE.bulk: laid out as a log, for Attachments that are too large for a ring's slots.
inline constexpr char kBulkSuffix[] = ".bulk";

// A file's magic number is written last, and ends in its layout's version.
inline constexpr uint64_t kBudgetMagic = 0x4752'5742'5544'0001;
inline constexpr uint64_t kLogMagic = 0x4752'574c'4f47'0001;
inline constexpr uint64_t kRingMagic = 0x4752'5752'4e47'0002;

inline constexpr uint32_t kDefinitionRing = 0;  // threads' rings count from 1
inline constexpr uint32_t kBulkRing = 0x7FFF'FFFF;

// Shared by all processes of a session.
struct Budget {
  std::atomic<uint64_t> magic;
  std::atomic<int64_t> bytes_left;
  std::atomic<int64_t> lost_records;  // of threads that got no ring, and of full logs
};

struct alignas(64) Slot {
  static constexpr size_t kWords = 7;

  static constexpr uint64_t Commit(uint64_t sequence, uint16_t kind, size_t words) {
    return (sequence + 1) << 16 | uint64_t{kind} << 4 | words;
  }
  static constexpr bool Holds(uint64_t commit, uint64_t sequence) {
    return commit >> 16 == sequence + 1;
  }
  static constexpr uint16_t Kind(uint64_t commit) { return (commit >> 4) & 0xFFF; }
  static constexpr size_t Words(uint64_t commit) { return commit & 7; }

  std::atomic<uint64_t> commit;  // 0 while the payload changes
  std::atomic<uint64_t> payload[kWords];
};
static_assert(sizeof(Slot) == 64);

// Repeats of a polling call that the ring has no CollapsedCalls for yet. They are counted here, so
// that no kill can lose the count.
struct Tally {
  std::atomic<Time> start;  // 0 while the tally is not in use; written last
  std::atomic<Time> end;
  std::atomic<int64_t> count;
  std::atomic<uint32_t> name;
  std::atomic<uint32_t> stack;
  std::atomic<uint32_t> stream;
  std::atomic<int32_t> status;

  // Its start is 0 if there is none.
  CollapsedCalls Read() const {
    CollapsedCalls calls;
    calls.mutate_start(start);
    calls = {calls.start(), end, count, name, stack, stream, status};
    return start == calls.start() ? calls : CollapsedCalls();
  }
};

inline constexpr size_t kTallies = 24;

// A name that is used once stands in the ring just before its use, as Blobs that hold a piece each.
// The last has this id, and in a chunk, the whole text.
inline constexpr uint32_t kInlineText = 0xFFFF'FFFF;
inline constexpr uint32_t kUnfinishedText = 0xFFFF'FFFE;

struct InlineText {
  uint32_t id;
  char text[52];  // padded with zeros
};

template <>
inline constexpr uint16_t kKindOf<InlineText> = kKindOf<Blob>;

// Followed by `slots` Slots, a power of two. Record N is in slot N mod `slots`.
struct RingHeader {
  alignas(64) std::atomic<uint64_t> magic;
  uint64_t slots;
  // The ring's present ThreadStart, kept here in case the record is overwritten.
  std::atomic<int64_t> thread;
  std::atomic<uint64_t> thread_since;
  alignas(64) std::atomic<uint64_t> written;
  alignas(64) std::atomic<uint64_t> sealed;  // records before this one are on disk, or lost
  alignas(64) Tally tallies[kTallies];
};
static_assert(sizeof(RingHeader) == 1152);

inline constexpr uint32_t kProgressWords = 1024;

// A process's definitions: records that later ones refer to, so that must never be overwritten
// before they are sealed. Followed by a circular buffer of `capacity` bytes of framed records.
struct LogHeader {
  // A record count over a byte position, in one word so that a kill cannot part them.
  static constexpr uint64_t Position(uint64_t records, uint64_t bytes) {
    return records << 32 | (bytes & 0xFFFF'FFFF);
  }
  static constexpr uint64_t Records(uint64_t position) { return position >> 32; }
  static constexpr uint32_t Bytes(uint64_t position) { return static_cast<uint32_t>(position); }

  std::atomic<uint64_t> magic;
  uint64_t capacity;  // a power of two
  std::atomic<uint64_t> written;
  std::atomic<uint64_t> sealed;
  // By stream index. The stream itself stores here the time at which the store was issued.
  alignas(4096) std::atomic<Time> progress[kProgressWords];
};
static_assert(sizeof(LogHeader) == 12288);

}  // namespace gpurewind::schema
