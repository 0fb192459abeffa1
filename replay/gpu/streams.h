// A process's recorded streams as real ones. Puts works on them in their recorded order, and finds
// out when each ran.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>

#include "replay/engine/plan.h"
#include "replay/gpu/device/clock.h"
#include "replay/gpu/device/events.h"
#include "replay/gpu/device/timer_kernel.h"
#include "replay/gpu/process/journal.h"

namespace gpurewind::replay::gpu {

// For any thread, but a device's works must be issued one at a time. Every method may change the
// current context.
class Streams {
 public:
  // If `is_paced`, the host will wait for any work, so each gets an event, as in a paced job.
  Streams(const ProcessPlan& plan, const Gpus& gpus, const Clock& clock, bool is_paced,
          Journal& journal);

  // Three ways to issue a work. A timed kernel, which also imitates the idle time before it;
  void Hold(Index work, Time duration);
  // whatever `enqueue` puts on the stream, between two events, and given the duration that it
  // should have, after the same idle time too;
  void Run(Index work, std::optional<Time> duration, const std::function<void(CUstream)>& enqueue);
  // and a wait that never ends.
  void Block(Index work);

  // The device's utility stream for kNoIndex. Makes its context current.
  CUstream Use(Index stream, int16_t device);
  // What is put on the stream from now on starts after those of `works` that have been issued.
  void Follow(Index stream, int16_t device, std::span<const Index> works);
  // For ordering only. The stream's context must be current.
  Event Mark(CUstream stream, int16_t device);

  bool HasFinished(Index work);
  // Returns when it ended. It need not have been issued yet; kNever if it will not be.
  Time Wait(Index work);
  void NoMoreWillBeIssued();
  // kNever while the device has unfinished work.
  Time IdleSince(int16_t device);

  // Notes all that has finished. Throws if a device has faulted.
  void Collect();
  // The same, as far as it can be done without the driver.
  void CollectAfterFault();
  void Drain();

 private:
  struct DeviceState {
    DeviceState(const Gpu& gpu, std::span<Stamps> scratch);

    TimerKernel timer;
    Time stamp_offset = timer.clock_offset();
    EventPool timed_events{CU_EVENT_DEFAULT};
    EventPool ordering_events{CU_EVENT_DISABLE_TIMING};
  };

  struct Queued {
    Index work;
    Time issued;
    Time lead = 0;  // of a timed kernel: how much of it stands for idle time
    Event start;    // null for a timed kernel
    Event end;      // a timed kernel has one only if something may wait for it
  };

  struct RealStream {
    CUstream handle = nullptr;
    int16_t device = kNoDevice;
    std::deque<Queued> queue;  // by work
    Time idle_since = 0;
    // Event times are floats, so each is measured from a recent one whose host time is known.
    Event anchor;
    Time anchor_time = 0;
  };

  RealStream& StreamOf(Index work) { return streams_[plan_.order.works[work].stream]; }
  DeviceState& StateOf(int16_t device);
  void FindAwaitedWorks();
  void Anchor(RealStream& stream);
  Time Prepare(Index work, Time duration);
  void Enqueue(Queued queued);
  bool AwaitIssue(std::unique_lock<std::mutex>& lock, Index work);
  Event EndEventOf(Index work);
  void CollectFrom(RealStream& stream, bool asks_driver);
  std::optional<Interval> TimesOf(RealStream& stream, const Queued& queued, bool asks_driver);

  const ProcessPlan& plan_;
  const Gpus& gpus_;
  const Clock& clock_;
  Journal& journal_;
  std::span<Stamps> stamps_;  // by work, and then a spare one
  std::map<int16_t, DeviceState> devices_;
  std::vector<bool> is_awaited_;  // by work

  std::mutex mutex_;  // never held across a call that can block
  std::condition_variable issued_;
  std::vector<RealStream> streams_;
  enum class State : uint8_t { kUnissued, kQueued, kFinished };
  std::vector<State> states_;  // by work
  std::vector<Time> ends_;     // by work: as expected while it is queued, and then as measured
  bool is_closed_ = false;
};

}  // namespace gpurewind::replay::gpu
