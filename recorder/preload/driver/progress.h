// Markers that say how far a stream has got. The device writes them straight into the supervisor's
// shared memory, so they arrive even if the job hangs or is killed.
#pragma once

#include "recorder/marker_spacing.h"
#include "recorder/preload/driver/streams.h"

namespace gpurewind::recorder::preload {

// The progress words as the current context addresses them, or 0.
CUdeviceptr MapProgressWords();

// A marker behind a collective waits for it. With few hardware queues, another stream's kernel that
// should run beside the collective may share that queue, and wait too.
bool MayMarkCollectives();

// Has the stream report when it has finished all that was launched until now.
void MarkProgress(Stream& stream);

// Counts an operation that is about to be launched. A stream's very first also gets a marker, which
// tells the supervisor that markers work.
inline bool CountTowardsEarlyMarker(Stream& stream) {
  constexpr auto kRelaxed = std::memory_order_relaxed;
  const uint32_t waits = stream.context->synchronizations.load(kRelaxed);
  const uint32_t known_waits = stream.known_synchronizations.load(kRelaxed);
  const uint32_t launched = waits == known_waits ? stream.launched_since_wait.load(kRelaxed) : 0;
  if (launched > kOperationsPerMarker) [[likely]]
    return false;
  stream.known_synchronizations.store(waits, kRelaxed);
  stream.launched_since_wait.store(launched + 1, kRelaxed);
  return known_waits == 0 || GetsEarlyMarker(launched);
}

}  // namespace gpurewind::recorder::preload
