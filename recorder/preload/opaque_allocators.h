// JAX and TensorFlow carve their buffers out of large segments, and cannot be tapped. A trace must
// say so, or its segments would be taken for the program's requests.
#pragma once

namespace gpurewind::recorder::preload {

// `caller` is the code that asked the driver for memory.
void NoteAllocationFrom(const void* caller);

}  // namespace gpurewind::recorder::preload
