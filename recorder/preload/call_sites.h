// Where in the job's Python code a call came from.
#pragma once

#include <cstdint>

#include "recorder/preload/python/frames.h"
#include "schema/scopes/code_traits.h"

namespace gpurewind::recorder::preload {

// One position of a whole stack of frames.
struct Site {
  uint32_t stack = 0;
  bool is_users = false;
  bool has_only_frameworks = true;
  schema::CodeTraits traits;
  // The operator that is dispatched there, in a form that torch/operators.h knows.
  std::atomic<uint32_t> op = 0;
};

Site* FindSite(const python::Frame& innermost, uint64_t position);

// Null where there are no frames. `visit` sees each on the way, innermost first.
template <typename Visitor>
Site* CurrentSite(Visitor&& visit) {
  if (!python::may_have_frames.load(std::memory_order_relaxed)) return nullptr;
  const python::Frame innermost = python::Frame::Innermost();
  if (!innermost) return nullptr;
  uint64_t position = 1;
  innermost.Walk([&](const python::Frame& frame) {
    position = Mix(position, frame.position());
    visit(frame);
    return true;
  });
  return FindSite(innermost, position | 1);
}
Site* CurrentSite();

// PyTorch's autograd threads run none of the user's code, so their calls belong to the line that
// began the backward pass: the calling thread's present one.
void NoteBackwardPass(const Thread& thread);
// That line's Stack for such a call, and 0 for any other.
uint32_t BackwardCallerOf(const Thread& thread, const Site* site);

uint32_t FindCallSite(const Thread& thread);

// The id of a Stack, or 0.
inline uint32_t CallSite(const Thread& thread) {
  return python::may_have_frames.load(std::memory_order_relaxed) ? FindCallSite(thread) : 0;
}

}  // namespace gpurewind::recorder::preload
