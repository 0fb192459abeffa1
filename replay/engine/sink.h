#pragma once

#include "replay/trace/trace.h"

namespace gpurewind {

// Where an engine reports what happened in one process, on that process's own clock. This one keeps
// nothing, for a replay that needs only totals.
class Sink {
 public:
  virtual ~Sink() = default;

  virtual void CallBegan(Index /*call*/, Time) {}
  virtual void CallEnded(Index /*call*/, Time) {}
  // The request that the call carried now had another result.
  virtual void CallReturned(Index /*call*/, int32_t /*status*/) {}
  virtual void WorkRan(Index /*work*/, Time /*start*/, Time /*end*/) {}
  virtual void Memory(const MemoryEvent&) {}
  virtual void Paced(Index /*thread*/, Time /*start*/, Time /*end*/) {}
};

}  // namespace gpurewind
