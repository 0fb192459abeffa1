#include "replay/engine/call_matcher.h"

#include <algorithm>

namespace gpurewind::replay {

CallMatcher::CallMatcher(const Process& process, std::vector<bool>& serves_allocator)
    : calls_(process.calls), serves_allocator_(serves_allocator), threads_(process.threads.size()) {
  for (Index call = 0; call < calls_.size(); ++call) {
    threads_[calls_[call].thread].calls.push_back(call);
  }
}

Index CallMatcher::Match(const MemoryEvent& event, bool is_modelled) {
  if (event.thread == kNoIndex || Has(event.flags, MemoryFlag::Inferred)) return kNoIndex;
  ThreadState& thread = threads_[event.thread];
  size_t& begun = thread.begun;
  // Time runs back only where the events held at the start end.
  while (begun > 0 && StartOf(thread, begun - 1) > event.time) --begun;
  while (begun < thread.calls.size() && StartOf(thread, begun) <= event.time) ++begun;

  if (event.layer == MemoryLayer::Framework) {
    NoteFrameworkEvent(event, thread);
    return kNoIndex;
  }
  if (!is_modelled) {
    const bool is_segment =
        event.layer == MemoryLayer::Direct || event.layer == MemoryLayer::Virtual;
    if (is_segment && event.action == MemoryAction::OutOfMemory) thread.flushing_since = event.time;
    return kNoIndex;
  }
  if (begun == 0 || event.layer == MemoryLayer::FrameworkPinned) return kNoIndex;
  const Index index = thread.calls[begun - 1];
  const Call& call = calls_[index];
  if (call.end < event.time || (call.kind != CallKind::Allocate && call.kind != CallKind::Free)) {
    return kNoIndex;
  }
  if (event.action == MemoryAction::Free) serves_allocator_[index] = true;
  return index;
}

// A framework's allocator makes all the calls between a refusal by the driver and its own answer,
// and the waits for the device before it gives a segment back.
void CallMatcher::NoteFrameworkEvent(const MemoryEvent& event, ThreadState& thread) {
  const bool is_flushing = thread.flushing_since != kNever;
  Time from = thread.flushing_since;
  if (IsSegmentRelease(event)) from = std::min(from, thread.last_event);
  for (size_t after = thread.begun; after > 0 && StartOf(thread, after - 1) > from; --after) {
    const Index call = thread.calls[after - 1];
    if (is_flushing || Has(calls_[call].flags, CallFlag::DrainsDevice)) {
      serves_allocator_[call] = true;
    }
  }
  thread.last_event = event.time;
  if (event.action == MemoryAction::Allocate || event.action == MemoryAction::OutOfMemory) {
    thread.flushing_since = kNever;
  } else if (is_flushing) {
    thread.flushing_since = event.time;
  }
}

}  // namespace gpurewind::replay
