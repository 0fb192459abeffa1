#pragma once

#include "replay/engine/plan.h"
#include "replay/engine/sink.h"

namespace gpurewind::replay {

// Builds the Process that a replay amounts to.
class TraceSink : public Sink {
 public:
  explicit TraceSink(const ProcessPlan& plan, bool keeps_blocks = true);

  bool WantsBlocks() const override { return keeps_blocks_; }
  void CallBegan(Index call, Time time) override { calls_[call].start = time; }
  void CallEnded(Index call, Time time) override { calls_[call].end = time; }
  void CallReturned(Index call, int32_t status) override { calls_[call].status = status; }
  void WorkRan(Index work, Time start, Time end) override { works_[work] = {start, end}; }
  void Memory(const MemoryEvent& event) override { result_.memory.push_back(event); }
  void Paced(Index thread, Time start, Time end) override {
    result_.ranges.push_back({start, end, 0, 0, thread, 0, RangeKind::Paced});
  }

  // `last` is when the last step ended; `complete` if every step was played.
  Process Finish(Time last, bool complete) &&;

 private:
  std::vector<Index> KeepCalls();
  Time KeepRanges(bool complete);
  std::vector<Index> KeepOperations(const std::vector<Index>& call_moved_to);

  const ProcessPlan& plan_;
  const Process& recorded_;
  bool keeps_blocks_;
  Process result_;
  std::vector<Call> calls_;
  std::vector<std::pair<Time, Time>> works_;
};

}  // namespace gpurewind::replay
