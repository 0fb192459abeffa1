// Records the requests that PyTorch's pinned host allocator serves. It has no tracker. When a block
// is freed it records an event on each stream that used it, and reuses the block once it has seen
// them all finish; the driver's hooks show both.
#pragma once

#include "recorder/preload/driver/streams.h"
#include "recorder/preload/recording.h"

namespace gpurewind::recorder::preload {

// `library` is libtorch_cuda. What cannot be tapped becomes a Fact.
void TapPinnedAllocator(void* library);

// For every event that the job records, and every one that it finds finished.
void NotePinnedBlockEvent(Thread& thread, CUevent event, const Stream* stream);
void NoteFinishedEvent(Thread& thread, CUevent event);

}  // namespace gpurewind::recorder::preload
