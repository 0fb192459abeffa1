// Where in the user's Python code a call came from.
#pragma once

#include <cstdint>

#include "recorder/preload/recording.h"

namespace gpurewind::preload {

// The id of a Stack, or 0.
uint32_t CallSite(const Thread& thread);

// PyTorch's autograd threads run none of it, so their calls belong to the line that began the
// backward pass: the calling thread's present one.
void NoteBackwardPass(const Thread& thread);

}  // namespace gpurewind::preload
