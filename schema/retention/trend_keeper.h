// Sums up a run of any length in a bounded number of points: one for each step at first, and as
// the run goes on, for ever longer intervals. trend_names.h says what they measure.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "schema/records.h"

namespace gpurewind::schema {

class TrendKeeper {
 public:
  static constexpr size_t kMaxPoints = 128;
  static constexpr size_t kMaxSites = 32;

  void AdvanceTo(Time time) {
    latest_ = time;
    if (time >= deadline_) Overdue(time);
  }
  void EndStep(Time time);
  // A line's layers add up to one site.
  void CountAs(uint32_t scope, uint32_t stack) { stack_of_scope_[scope] = stack; }
  // `allocation` tells whose level changes.
  void Hold(const MemoryChange& allocation, int64_t bytes, int64_t blocks);
  void Reserve(const MemoryChange& segment, int64_t bytes);

  // Forgets the points so far, and goes on from the present levels with this many steps done.
  void Restart(Time time, int64_t steps);

  int64_t steps() const { return steps_; }
  // Each `name` is a place in trend::kNames.
  std::vector<Trend> Points() const;

 private:
  struct Level {
    int64_t bytes = 0;
    int64_t blocks = 0;
    // Within the open interval.
    int64_t least_bytes = 0;
    int64_t fewest_blocks = 0;
    int64_t most_bytes = 0;
    int64_t requests = 0;

    void Change(int64_t more_bytes, int64_t more_blocks);
  };
  struct Point {
    Time time;
    int64_t step;
    std::map<uint64_t, std::pair<int64_t, int64_t>> values;  // with their counts
  };

  void Overdue(Time time);
  void Close(Time time);
  void Open(Time time);
  void Thin();

  std::unordered_map<uint64_t, Level> levels_;  // by name, device and stack
  std::unordered_map<uint32_t, uint32_t> stack_of_scope_;
  std::vector<Point> points_;
  int64_t steps_ = 0;
  Time opened_ = 0;
  Time latest_ = 0;
  Time interval_ = 0;
  Time deadline_ = 0;
};

}  // namespace gpurewind::schema
