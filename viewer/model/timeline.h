// Everything that is drawn for one device of one process, prepared once. Times are relative to the
// trace's start.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "replay/trace/series.h"
#include "viewer/model/lane.h"
#include "viewer/model/marks.h"
#include "viewer/model/pyramid.h"

namespace gpurewind {

// A device as one process used it.
struct Subject {
  const Process* process;  // null if the trace has none
  int16_t device;          // kNoDevice if it used none
};

struct QueuedTrack {
  uint64_t stream;
  Pyramid queued;
};

struct QueueTrack {
  Pyramid in_flight;
  std::vector<QueuedTrack> streams;  // those on which anything waited
  std::optional<int64_t> limit;
};

// Each level includes the one before it. A level is absent if the trace cannot tell it, or if it
// would add nothing.
struct MemoryTrack {
  std::optional<Pyramid> live;
  std::optional<Pyramid> held;      // adds what is awaiting
  std::optional<Pyramid> reserved;  // adds what is cached
  std::optional<int64_t> capacity;
  int64_t peak_awaiting = 0;

  const Pyramid& top() const { return reserved ? *reserved : held ? *held : *live; }
};

enum class Work : uint8_t { kKernel, kCopy, kMemset, kCollective, kHostFunction };
inline constexpr size_t kWorkKinds = 5;

const char* WorkName(Work work);

struct StreamLane {
  uint64_t stream;
  Lane lane;  // its rows are the process's operations
};

struct Timeline {
  const Trace* trace = nullptr;
  Subject subject{};
  bool timed = true;  // false if times give only an order
  Time origin = 0;
  Interval extent{};  // of the whole trace
  Time known_until = 0;

  std::optional<QueueTrack> queue;
  std::optional<MemoryTrack> memory;
  std::vector<StreamLane> lanes;
  std::vector<Work> work;  // for each operation of the process
  std::array<bool, kWorkKinds> has_work{};
  bool has_estimates = false;
  int64_t unlaunched = 0;  // operations with no recorded launch, which the queue leaves out
  Marks marks;

  bool empty() const { return !queue && !memory && lanes.empty() && marks.KindsPresent() == 0; }
};

// The trace must outlive the result.
Timeline BuildTimeline(const Trace& trace, Subject subject);

// A setting that the whole trace, or else the process, ran under. Empty if absent.
std::string_view SettingOf(const Timeline& timeline, std::string_view key);

// Empty for anything else, such as "none".
std::optional<int64_t> PositiveNumber(std::string_view text);

const Device* FindDevice(Subject subject);

}  // namespace gpurewind
