// A stall that the supervisor saw, and the stacks that it took.
#pragma once

#include "replay/diagnose/host/outside.h"

namespace gpurewind {

struct Stall {
  Time since = 0;  // the last movement
  Time seen = 0;
  bool is_busy = false;
};

// The stall that had not ended by that moment.
std::optional<Stall> StallAt(const Outside& outside, Time moment);

// One thread, over the rounds of stacks in some stretch of time.
struct ThreadHistory {
  const ThreadSample* last = nullptr;
  StackId native_stack = 0;  // the last that was taken
  int rounds = 0;
  Time first_time = 0;
  bool has_moved = false;

  bool is_main() const { return last->thread_id == last->pid; }
};

// By pid, each process's main thread first.
std::vector<ThreadHistory> ThreadsBetween(const Session& session, Time from, Time to);

// A forked worker's stack still ends in the frames of its parent; this leaves them out.
std::span<const Frame> OwnFrames(const Names& names, StackId python_stack);

// Up to the interpreter, from where on the Python stack says more.
std::span<const Frame> FramesAbovePython(const Names& names, StackId native_stack);

// "queue.py:171 in get < ... < train.py:40 in load": the innermost frames, which say what is being
// done, and the innermost of the user's own.
std::string PythonStackText(const Names& names, StackId stack);
// "pthread_cond_wait < Barrier::Wait < main".
std::string NativeStackText(const Names& names, StackId stack);
// Whichever of the two it has.
std::string StackText(const Names& names, const ThreadHistory& thread);

// "train.py:40 in load", or for a native frame "main (train)".
std::string FrameText(const Names& names, const Frame& frame);

}  // namespace gpurewind
