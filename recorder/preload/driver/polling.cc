#include "recorder/preload/driver/polling.h"

#include "recorder/preload/call_sites.h"

namespace gpurewind::recorder::preload {
namespace {

constexpr uint32_t kAlwaysListed = 16;
// Bounds the table. Subjects that share a key only have their calls listed.
constexpr uint64_t kMaxSubjects = 1 << 18;

// Polls with no other record of the thread between them.
struct Streak {
  uint64_t written;
  uint32_t length;
};

constinit thread_local Streak streak{};
PER_PROCESS SharedIndex<uint64_t> last_answers;

}  // namespace

Poll::Poll(DriverCall& call, CallKind kind) : call_(call), kind_(kind) {
  schema::RingWriter& ring = call.thread().ring;
  if (!ring.has_ring() || ring.written() != streak.written) streak.length = 0;
  if (streak.length >= kAlwaysListed) {
    start_ = Now();
    return;
  }
  ++streak.length;
  if (ring.has_ring()) ring.CloseTallies();
  call.Begin(kind);
}

bool Poll::CountIfRepeat(uint64_t subject, CUresult status, uint64_t answer) {
  if (start_ == 0) return false;
  Thread& thread = call_.thread();
  const uint64_t key = HashOf(subject, &thread) % kMaxSubjects + 1;
  if (const uint64_t said = HashOf(subject, status, answer) | 1; last_answers.Find(key) != said) {
    last_answers.Set(key, said);
    thread.ring.CloseTallies();
    call_.Begin(kind_);
    return false;
  }
  thread.ring.Count(start_, Now(), StaticText(call_.name()), IndexOf(call_.stream()), status,
                    [&] { return CallSite(thread); });
  streak.written = thread.ring.written();
  return true;
}

CUresult Poll::End(CUresult status) {
  call_.End(status);
  if (call_.thread().ring.has_ring()) streak.written = call_.thread().ring.written();
  return status;
}

}  // namespace gpurewind::recorder::preload
