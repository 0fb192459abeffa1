// Where in the user's Python code a call came from.
#pragma once

#include <cstdint>

#include "recorder/preload/recording.h"

namespace gpurewind::recorder::preload {

[[gnu::visibility("hidden")]] extern constinit std::atomic<bool> may_have_call_sites;
uint32_t FindCallSite(const Thread& thread);

// The id of a Stack, or 0.
inline uint32_t CallSite(const Thread& thread) {
  return may_have_call_sites.load(std::memory_order_relaxed) ? FindCallSite(thread) : 0;
}

// PyTorch's autograd threads run none of it, so their calls belong to the line that began the
// backward pass: the calling thread's present one.
void NoteBackwardPass(const Thread& thread);

}  // namespace gpurewind::recorder::preload
