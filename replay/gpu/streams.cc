#include "replay/gpu/streams.h"

#include <algorithm>
#include <thread>

#include "schema/records.h"

namespace gpurewind::replay::gpu {
namespace {

// Shorter idle time before a copy or a collective is not worth a kernel of its own.
constexpr Time kMinPause = 50'000;
// Between looks at the stamps of a kernel that has no event.
constexpr Time kMinNap = 20'000;
constexpr Time kMaxNap = 2'000'000;

}  // namespace

Streams::DeviceState::DeviceState(const Gpu& gpu, std::span<Stamps> scratch)
    : timer(gpu, scratch) {}

Streams::Streams(const ProcessPlan& plan, const Gpus& gpus, const Clock& clock, bool is_paced,
                 Journal& journal)
    : plan_(plan),
      gpus_(gpus),
      clock_(clock),
      journal_(journal),
      is_awaited_(plan.order.works.size(), is_paced),
      streams_(plan.process->streams.size()),
      states_(plan.order.works.size()),
      ends_(plan.order.works.size()) {
  gpus.Use(kNoDevice);
  stamps_ = AllocateStamps(states_.size() + 1 + gpus.all().size() * TimerKernel::kScratchStamps);
  for (const auto& [device, gpu] : gpus.all()) {
    devices_.try_emplace(device, gpus.Use(device), stamps_.last(TimerKernel::kScratchStamps));
    stamps_ = stamps_.first(stamps_.size() - TimerKernel::kScratchStamps);
  }
  // All are non-blocking: the plan already spells out the legacy stream's order.
  for (Index index = 0; index < streams_.size(); ++index) {
    const Stream& recorded = plan.process->streams[index];
    RealStream& stream = streams_[index];
    stream.device = recorded.device;
    gpus.Use(stream.device);
    Cuda().StreamCreateWithPriority(&stream.handle, CU_STREAM_NON_BLOCKING, recorded.priority);
    Anchor(stream);
  }
  FindAwaitedWorks();
}

Streams::DeviceState& Streams::StateOf(int16_t device) {
  const auto found = devices_.find(device);
  return (found != devices_.end() ? found : devices_.begin())->second;
}

void Streams::FindAwaitedWorks() {
  const StreamOrder& order = plan_.order;
  for (Index work = 0; work < order.works.size(); ++work) {
    for (const Index before : order.before[work]) {
      if (order.works[before].stream != order.works[work].stream) is_awaited_[before] = true;
    }
  }
  for (Index call = 0; call < order.awaited.size(); ++call) {
    for (const Index work : order.awaited[call]) is_awaited_[work] = true;
  }
}

// The quickest of a few round trips places the event best.
void Streams::Anchor(RealStream& stream) {
  constexpr int kTries = 3;
  Time quickest = kNever;
  for (int i = 0; i < kTries; ++i) {
    const Time before = schema::Now();
    Event event = StateOf(stream.device).timed_events.Record(stream.handle);
    Cuda().EventSynchronize(event.get());
    const Time trip = schema::Now() - before;
    if (trip >= quickest) continue;
    quickest = trip;
    stream.anchor = std::move(event);
    stream.anchor_time = before + trip / 2;
  }
}

CUstream Streams::Use(Index stream, int16_t device) {
  if (stream == kNoIndex) return gpus_.Use(device).utility_stream;
  gpus_.Use(streams_[stream].device);
  return streams_[stream].handle;
}

Event Streams::Mark(CUstream stream, int16_t device) {
  return StateOf(device).ordering_events.Record(stream);
}

Event Streams::EndEventOf(Index work) {
  const std::deque<Queued>& queue = StreamOf(work).queue;
  const auto queued = std::ranges::find(queue.rbegin(), queue.rend(), work, &Queued::work);
  return queued != queue.rend() ? queued->end : nullptr;
}

void Streams::Follow(Index stream, int16_t device, std::span<const Index> works) {
  for (const Index work : works) {
    if (plan_.order.works[work].stream == stream) continue;
    std::unique_lock lock(mutex_);
    if (states_[work] != State::kQueued) continue;
    Event end = EndEventOf(work);
    const RealStream& other = StreamOf(work);
    const bool is_last = other.queue.back().work == work;
    lock.unlock();
    if (end == nullptr && is_last) {
      gpus_.Use(other.device);
      end = Mark(other.handle, other.device);
    }
    CUstream handle = Use(stream, device);
    if (end != nullptr) {
      Cuda().StreamWaitEvent(handle, end.get(), 0U);
    } else {
      Cuda().StreamWaitValue64(handle, DeviceAddress(&stamps_[work].end), ~cuuint64_t{0},
                               CU_STREAM_WAIT_VALUE_AND);
    }
  }
}

bool Streams::AwaitIssue(std::unique_lock<std::mutex>& lock, Index work) {
  issued_.wait(lock, [&] { return states_[work] != State::kUnissued || is_closed_; });
  return states_[work] != State::kUnissued;
}

void Streams::NoMoreWillBeIssued() {
  const std::lock_guard lock(mutex_);
  is_closed_ = true;
  issued_.notify_all();
}

// Orders the work, and returns by how much the recording started it later than this device would.
Time Streams::Prepare(Index work, Time duration) {
  const WorkTiming timing = plan_.TimingOf(work);
  const TimerKernel& timer = StateOf(StreamOf(work).device).timer;
  std::unique_lock lock(mutex_);
  Time ready = -kMaxValue;
  for (const Index before : plan_.order.before[work]) {
    if (AwaitIssue(lock, before)) ready = std::max(ready, ends_[before]);
  }
  const Time now = clock_.Now();
  const Time natural = std::max(now + timer.latency(), ready + timer.gap());
  const Time wanted = std::max(now + timing.latency, ready + timing.gap);
  ends_[work] = std::min(std::max(wanted + duration, natural), kMaxValue / 2);
  lock.unlock();

  const Index stream = plan_.order.works[work].stream;
  Follow(stream, kNoDevice, plan_.order.before[work]);
  Use(stream, kNoDevice);
  return wanted - natural;
}

void Streams::Enqueue(Queued queued) {
  const std::lock_guard lock(mutex_);
  states_[queued.work] = State::kQueued;
  StreamOf(queued.work).queue.push_back(std::move(queued));
  issued_.notify_all();
}

void Streams::Hold(Index work, Time duration) {
  const Time lead = Prepare(work, duration);
  const RealStream& stream = StreamOf(work);
  Queued queued{work, clock_.Now(), std::max<Time>(lead, 0)};
  StateOf(stream.device).timer.Launch(stream.handle, lead + duration, stamps_[work]);
  if (is_awaited_[work]) queued.end = Mark(stream.handle, stream.device);
  Enqueue(std::move(queued));
}

void Streams::Run(Index work, std::optional<Time> duration,
                  const std::function<void(CUstream)>& enqueue) {
  const Time lead = Prepare(work, duration.value_or(0));
  const RealStream& stream = StreamOf(work);
  DeviceState& device = StateOf(stream.device);
  Queued queued{work, clock_.Now()};
  if (duration && lead >= kMinPause) device.timer.Launch(stream.handle, lead, stamps_.back());
  queued.start = device.timed_events.Record(stream.handle);
  enqueue(stream.handle);
  gpus_.Use(stream.device);
  queued.end = device.timed_events.Record(stream.handle);
  Enqueue(std::move(queued));
}

void Streams::Block(Index work) {
  Run(work, std::nullopt, [&](CUstream stream) {
    Cuda().StreamWaitValue64(stream, DeviceAddress(&stamps_[work].end), ~cuuint64_t{0},
                             CU_STREAM_WAIT_VALUE_AND);
  });
}

std::optional<Interval> Streams::TimesOf(RealStream& stream, const Queued& queued,
                                         bool asks_driver) {
  Time* offset = &StateOf(stream.device).stamp_offset;
  Interval times{};
  if (queued.start == nullptr) {
    Stamps& stamps = stamps_[queued.work];
    // A kernel that faulted, or lies behind one that did, never writes them.
    if (!stamps.AreWritten() && asks_driver) {
      Cuda().StreamQuery.Unless(CUDA_ERROR_NOT_READY, stream.handle);
    }
    if (!stamps.AreWritten()) return std::nullopt;
    times = {static_cast<Time>(stamps.start), static_cast<Time>(stamps.end)};
  } else {
    if (!asks_driver || !Cuda().EventQuery.Unless(CUDA_ERROR_NOT_READY, queued.end.get())) {
      return std::nullopt;
    }
    times = {-NanosecondsBetween(queued.start, queued.end), 0};
    stream.anchor_time += NanosecondsBetween(stream.anchor, queued.end);
    stream.anchor = queued.end;
    offset = &stream.anchor_time;
  }
  // The two clocks drift apart. No work ends after it was seen to, or starts before its launch.
  *offset -= std::max<Time>(*offset + times.end - schema::Now(), 0);
  *offset += std::max<Time>(queued.issued - clock_.FromHost(*offset + times.start), 0);
  const Time start = clock_.FromHost(*offset + times.start) + queued.lead;
  const Time end = std::max(clock_.FromHost(*offset + times.end), stream.idle_since);
  return Interval{std::clamp(start, stream.idle_since, end), end};
}

void Streams::CollectFrom(RealStream& stream, bool asks_driver) {
  if (asks_driver && !stream.queue.empty()) gpus_.Use(stream.device);
  for (; !stream.queue.empty(); stream.queue.pop_front()) {
    const Index work = stream.queue.front().work;
    const std::optional<Interval> times = TimesOf(stream, stream.queue.front(), asks_driver);
    if (!times) return;
    states_[work] = State::kFinished;
    stream.idle_since = ends_[work] = times->end;
    journal_.WorkRan(work, times->start, times->end);
  }
}

bool Streams::HasFinished(Index work) {
  const std::lock_guard lock(mutex_);
  if (states_[work] == State::kQueued) CollectFrom(StreamOf(work), true);
  return states_[work] == State::kFinished;
}

Time Streams::Wait(Index work) {
  std::unique_lock lock(mutex_);
  if (!AwaitIssue(lock, work)) return kNever;
  for (CollectFrom(StreamOf(work), true); states_[work] != State::kFinished;
       CollectFrom(StreamOf(work), true)) {
    const Event end = EndEventOf(work);
    const Time nap = std::clamp(std::abs(ends_[work] - clock_.Now()) / 2, kMinNap, kMaxNap);
    lock.unlock();
    if (end != nullptr) {
      Cuda().EventSynchronize(end.get());
    } else {
      std::this_thread::sleep_for(std::chrono::nanoseconds(nap));
    }
    lock.lock();
  }
  return ends_[work];
}

Time Streams::IdleSince(int16_t device) {
  const std::lock_guard lock(mutex_);
  Time since = 0;
  for (RealStream& stream : streams_) {
    if (stream.device != device) continue;
    CollectFrom(stream, true);
    if (!stream.queue.empty()) return kNever;
    since = std::max(since, stream.idle_since);
  }
  return since;
}

void Streams::Collect() {
  const std::lock_guard lock(mutex_);
  for (RealStream& stream : streams_) CollectFrom(stream, true);
}

void Streams::CollectAfterFault() {
  const std::lock_guard lock(mutex_);
  for (RealStream& stream : streams_) CollectFrom(stream, false);
}

void Streams::Drain() {
  gpus_.Synchronize();
  Collect();
}

}  // namespace gpurewind::replay::gpu
