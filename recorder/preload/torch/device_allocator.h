// Records the requests that PyTorch's caching allocator serves, which never reach the driver. All
// of it runs inside the allocator's lock: it must not block, nor call back into the allocator.
#pragma once

#include "recorder/preload/recording.h"
#include "recorder/preload/torch/abi.h"

namespace gpurewind::recorder::preload {

// Call before the allocator's `init`. `library` is libc10_cuda; `minor_version` is of PyTorch 2,
// or -1 if unknown. What cannot be tapped becomes a Gap.
void TapDeviceAllocator(void* library, int minor_version);

// What the allocator tells PyTorch's profiler: a block's size, negative for a free.
void NoteBlock(uint64_t address, int64_t block, int64_t reserved, int16_t device);
void NoteFailedBlock(int64_t block, int16_t device);

}  // namespace gpurewind::recorder::preload
