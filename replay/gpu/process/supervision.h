// Runs children to their end, which for one that stands still is a deadline.
#pragma once

#include <deque>
#include <span>

#include "replay/gpu/assignment.h"
#include "replay/gpu/process/journal.h"
#include "schema/records.h"

namespace gpurewind::replay::gpu {

// Children that play at the same time. They hold their devices until this goes.
class Supervision {
 public:
  explicit Supervision(std::span<const Assignment> assignments);

  // Fails if a replay went wrong for a reason that is not a result, here or on another rank.
  Status Wait();
  // After Wait.
  std::string_view JournalOf(size_t assignment) const {
    return children_[assignment].journal.bytes();
  }

 private:
  struct Child {
    explicit Child(const Assignment& task);

    // Whether it is over.
    bool Check();

    const Assignment& assignment;
    Journal journal;
    Time longest_silence;  // that the trace explains
    Phase phase = Phase::kPreparing;
    int64_t progress = 0;
    Time progressed_at = schema::Now();
    ChildProcess process;
  };

  std::deque<Child> children_;
};

}  // namespace gpurewind::replay::gpu
