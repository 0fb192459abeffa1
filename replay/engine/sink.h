#pragma once

#include "trace/model/trace.h"

namespace gpurewind::replay {

// Where an engine reports what happened in one process, on that process's own clock.
class Sink {
 public:
  virtual ~Sink() = default;

  // False if it has no use for the blocks that a model places within what it has reserved.
  virtual bool WantsBlocks() const { return true; }

  virtual void CallBegan(Index /*call*/, Time) {}
  virtual void CallEnded(Index /*call*/, Time) {}
  // The request that the call carried now had another result.
  virtual void CallReturned(Index /*call*/, int32_t /*status*/) {}
  virtual void WorkRan(Index /*work*/, Time /*start*/, Time /*end*/) {}
  virtual void Memory(const MemoryEvent&) {}
  virtual void Paced(Index /*thread*/, Time /*start*/, Time /*end*/) {}
};

// For a replay that needs only totals.
class NoSink final : public Sink {
 public:
  bool WantsBlocks() const override { return false; }
};

}  // namespace gpurewind::replay
