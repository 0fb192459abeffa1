// Follows each thread through the phases of a step, by PyTorch's own ranges and backward nodes.
#pragma once

#include "recorder/preload/recording.h"

namespace gpurewind::recorder::preload {

using schema::Phase;

// When PyTorch first uses CUDA. For a release whose layouts are not known, it only says so.
void FollowSteps(int minor_version);

// Ends the thread's phase, and begins a range for the next.
void EnterPhase(Thread& thread, Phase phase);

// What the thread is in, before anything is known of its present call.
Phase PhaseOf(const Thread& thread);

inline bool RunsBackward(const Thread& thread) {
  return thread.runs_autograd || thread.model.node != nullptr;
}

// Around the autograd engine, on the thread that asks for a pass. The second is skipped if the
// engine throws. A pass that only `extends_graph`, as a gradient penalty's does, is part of a loss.
void BeginBackward(Thread& thread);
void EndBackward(Thread& thread, bool extends_graph);

}  // namespace gpurewind::recorder::preload
