// Markers that say how far a stream has got. The device writes them straight into the supervisor's
// shared memory, so they arrive even if the job hangs or is killed.
#pragma once

#include "recorder/preload/driver/streams.h"

namespace gpurewind::preload {

// Each marker takes a place in the launch queue.
inline constexpr uint32_t kOperationsPerMarker = 64;

// The progress words as the current context addresses them, or 0.
CUdeviceptr MapProgressWords();

// Has the stream report when it has finished all that was launched until now.
void MarkProgress(Stream& stream);

}  // namespace gpurewind::preload
