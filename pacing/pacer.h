// Decides when a host that runs ahead must wait. The simulation and the recorder share it, so a
// limit means the same in a prediction and in a live job. It reads no clock and allocates nothing.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace gpurewind::inline pacing {

// For one process and device. 0 is no limit.
struct QueueLimits {
  int64_t operations = 0;   // in flight
  int64_t bytes = 0;        // freed, and held by work in flight
  int64_t collectives = 0;  // in flight
  int64_t steps = 0;        // in flight
  int64_t sync_every = 0;   // operations between waits for everything

  bool any() const { return *this != QueueLimits(); }
  bool operator==(const QueueLimits&) const = default;
};

// Operations count from 1, in the order of Launched calls.
class Pacer {
 public:
  static constexpr int64_t kGo = 0;

  Pacer() = default;
  explicit Pacer(const QueueLimits& limits) : limits_(limits) {}

  // kGo, or N: first wait until every operation up to N has finished. A launch that must not wait
  // skips this, and the next one makes up for it.
  int64_t BeforeLaunch(bool is_collective) {
    int64_t wait_for = bytes_.Shed(limits_.bytes);
    if (limits_.operations > 0) wait_for = std::max(wait_for, launched_ + 1 - limits_.operations);
    if (limits_.sync_every > 0) {
      wait_for = std::max(wait_for, launched_ - launched_ % limits_.sync_every);
    }
    // The one about to be launched, and the step that it is part of, take a place too.
    if (limits_.collectives > 0 && is_collective) {
      wait_for = std::max(wait_for, collectives_.Shed(limits_.collectives - 1));
    }
    if (limits_.steps > 0) wait_for = std::max(wait_for, steps_.Shed(limits_.steps - 1));
    if (wait_for <= waited_for_) return kGo;
    waited_for_ = wait_for;
    return wait_for;
  }

  // Returns the operation's number.
  int64_t Launched(bool is_collective) {
    ++launched_;
    if (limits_.collectives > 0 && is_collective) collectives_.Add(launched_, 1);
    return launched_;
  }

  // The memory is held until the work launched so far has finished.
  void FreeDeferred(int64_t bytes) {
    if (limits_.bytes > 0) bytes_.Add(launched_, bytes);
  }

  void StepEnded() {
    if (limits_.steps > 0) steps_.Add(launched_, 1);
  }

 private:
  // Amounts that are outstanding until an operation finishes, oldest first.
  class Backlog {
   public:
    void Add(int64_t operation, int64_t amount) {
      // When full, the newest entry grows: that can only lengthen a wait.
      if (end_ - begin_ < kEntries && (end_ == begin_ || At(end_ - 1).operation != operation)) {
        At(end_++) = {};
      }
      At(end_ - 1) = {operation, At(end_ - 1).amount + amount};
      total_ += amount;
    }

    // Drops entries until at most `allowed` is left, and returns the operation to wait for.
    int64_t Shed(int64_t allowed) {
      int64_t operation = kGo;
      for (; total_ > allowed && begin_ != end_; ++begin_) {
        operation = At(begin_).operation;
        total_ -= At(begin_).amount;
      }
      return operation;
    }

   private:
    static constexpr uint64_t kEntries = 1024;
    struct Entry {
      int64_t operation = 0;
      int64_t amount = 0;
    };
    Entry& At(uint64_t position) { return entries_[position % kEntries]; }

    std::array<Entry, kEntries> entries_{};
    uint64_t begin_ = 0;
    uint64_t end_ = 0;
    int64_t total_ = 0;
  };

  QueueLimits limits_;
  int64_t launched_ = 0;
  int64_t waited_for_ = 0;
  Backlog bytes_;
  Backlog collectives_;
  Backlog steps_;
};

}  // namespace gpurewind::inline pacing
