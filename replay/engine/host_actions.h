#pragma once

#include <array>
#include <iterator>
#include <vector>

#include "trace/model/trace.h"

namespace gpurewind::replay {

// One thing that a thread did, with the time that a replay keeps for it.
struct HostAction {
  enum class Kind : uint8_t { kCall, kMemory, kUnlaunchedWork, kEndOfTrainingStep };
  // Of `think` and `cost`: 73 years.
  static constexpr Time kLongest = (Time{1} << 61) - 1;

  Index index = 0;  // among all of the process's actions, in recorded order
  Index row = 0;    // the call or the memory event
  Index work = kNoIndex;
  // Host locks are not recorded, so dependencies between threads are inferred. For example, the
  // main thread is idle while autograd's thread launches, so it is taken to wait for that thread's
  // last call.
  Index starts_after = kNoIndex;  // that action must have finished
  // Keeps one device's launches, and its allocations, in their recorded order across threads.
  Index issues_after = kNoIndex;  // that action must have been issued
  Time think =
      0;          // before it begins, once `starts_after` and the thread's previous action are done
  Time cost = 0;  // of a call, after whatever it waits for
  Kind kind = Kind::kCall;
  bool waits = true;     // false if it waited only on the recorded allocator's behalf
  bool may_pace = true;  // false in the middle of an NCCL call

  bool operator==(const HostAction&) const = default;
};

// A thread's actions. There is one for nearly every event, and they are only read in order, so each
// is kept as a few bytes: a byte of flags, and then varints of how it differs from earlier ones.
class HostActionList {
  // What the differences are taken from. They wrap around, so that actions may come in any order.
  struct Latest {
    Index index = kNoIndex;
    Index work = 0;
    std::array<Index, 4> row_by_kind{};
  };

 public:
  class Iterator {
   public:
    explicit Iterator(const HostActionList& list) : next_(list.bytes_.data()), left_(list.size_) {
      if (left_ > 0) Read();
    }

    const HostAction& operator*() const { return step_; }
    void operator++() {
      if (--left_ > 0) Read();
    }
    bool operator==(std::default_sentinel_t) const { return left_ == 0; }

   private:
    void Read();

    const uint8_t* next_;
    size_t left_;
    Latest latest_;
    HostAction step_;
  };

  void Reserve(size_t steps);
  void Append(const HostAction& step);

  bool empty() const { return size_ == 0; }
  Iterator begin() const { return Iterator(*this); }
  std::default_sentinel_t end() const { return {}; }

 private:
  std::vector<uint8_t> bytes_;
  size_t used_ = 0;  // of those bytes
  size_t size_ = 0;
  Latest latest_;
};

}  // namespace gpurewind::replay
