// A job whose queued work needs the host to go on makes every wait last to the deadline. This tells
// that from the odd long kernel or late peer, which must not cost a job the limit that it needs.
#pragma once

#include <cstdint>

namespace gpurewind::inline pacing {

class MissedDeadlines {
 public:
  static constexpr int kMaxInARow = 3;
  // Waits that are this many of their own lengths apart cost the job little, and start a new row.
  static constexpr int64_t kApart = 20;

  // Counts a wait that let go at its deadline, and says whether the limits should now be lifted.
  bool Add(int64_t start, int64_t end) {
    // Threads that waited together missed one deadline.
    if (in_a_row_ > 0 && start < last_end_) return in_a_row_ >= kMaxInARow;
    if ((start - last_end_) / kApart > end - start) in_a_row_ = 0;
    last_end_ = end;
    return ++in_a_row_ >= kMaxInARow;
  }

 private:
  int64_t last_end_ = 0;
  int in_a_row_ = 0;
};

}  // namespace gpurewind::inline pacing
