// The monotonic clock, read through the processor's time-stamp counter at half the cost.
//
// All threads extend one line from the latest reading of the real clock, so they agree on the order
// of events. A line lasts a few milliseconds, and is used only if the one before it predicted the
// clock. So while the clock is being slewed, or after the counter jumps, the clock itself is read.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "schema/records.h"

namespace gpurewind::recorder::preload {

// `Source` has Ticks(), and Clock(), which gives nanoseconds. Valid when zeroed. It never waits, so
// a signal handler may call it.
template <typename Source>
class alignas(64) TickClock {
 public:
  static constexpr Time kLineLength = 4'000'000;
  // How far a line may miss the clock for each kLineLength, and the next still be used.
  static constexpr Time kTolerance = 500;

  // Until then, only the clock is read.
  void TrustTicks() { trusts_ticks_.store(true, kRelaxed); }

  Time Now() {
    while (true) {
      const uint64_t version = version_.load(std::memory_order_acquire);
      // Before the length, so that it is never the end of a later line, which lies in the future.
      const Time end_of_line = end_of_line_.load(std::memory_order_acquire);
      const uint64_t length = length_.load(std::memory_order_acquire);
      const uint64_t elapsed =
          __builtin_expect(length > 0, true) ? Source::Ticks() - ticks_.load(kRelaxed) : 0;
      const Time time = time_.load(kRelaxed) + Scale(elapsed, rate_.load(kRelaxed));
      std::atomic_thread_fence(std::memory_order_acquire);
      if (version != version_.load(kRelaxed)) [[unlikely]]
        continue;
      if (elapsed < length && version % 2 == 0) return time;
      // A line that has just ended may have run a little ahead, and time must not go back.
      return ReadClock(version, elapsed - length < length ? end_of_line : floor_.load(kRelaxed));
    }
  }

 private:
  static constexpr auto kRelaxed = std::memory_order_relaxed;
  // A reading that took more ticks than this was interrupted.
  static constexpr uint64_t kMaxReadingLength = 1000;

  static Time Scale(uint64_t ticks, uint64_t rate) {
    return static_cast<Time>(static_cast<__uint128_t>(ticks) * rate >> 32);
  }

  [[gnu::noinline, gnu::cold]] Time ReadClock(uint64_t version, Time floor) {
    const Time now = Source::Clock();
    if (trusts_ticks_.load(kRelaxed) && now >= due_.load(kRelaxed) && version % 2 == 0 &&
        version_.compare_exchange_strong(version, version + 1)) {
      StartLine(floor);
      version_.store(version + 2, std::memory_order_release);
    }
    return std::max(now, floor);
  }

  void StartLine(Time floor) {
    floor_.store(floor, kRelaxed);
    length_.store(0, std::memory_order_release);
    // With the ticks read first, the line is not behind what another thread has just read.
    const uint64_t ticks = Source::Ticks();
    const Time time = Source::Clock();
    const bool is_exact = Source::Ticks() - ticks < kMaxReadingLength;
    if (!is_exact) return due_.store(time + kLineLength / 256, kRelaxed);

    const uint64_t elapsed_ticks = ticks - ticks_.load(kRelaxed);
    const Time elapsed = time - read_at_;
    const Time miss = Scale(elapsed_ticks, rate_.load(kRelaxed)) - elapsed;
    const Time allowed = kTolerance * (elapsed / kLineLength + 1);
    const double tick = static_cast<double>(elapsed) / static_cast<double>(elapsed_ticks);
    // From 10 MHz to 100 GHz.
    const bool is_plausible = read_at_ != 0 && tick > 0.01 && tick < 100;
    read_at_ = time;
    ticks_.store(ticks, kRelaxed);
    time_.store(std::max(time, floor), kRelaxed);
    rate_.store(is_plausible ? static_cast<uint64_t>(tick * 0x1p32) : 0, kRelaxed);
    if (is_plausible && miss >= -allowed && miss <= allowed) {
      length_.store(static_cast<uint64_t>(kLineLength / tick), kRelaxed);
      end_of_line_.store(std::max(time, floor) + kLineLength, std::memory_order_release);
    }
    // Any sooner, and the rate would be measured over too short a time.
    due_.store(time + kLineLength - kLineLength / 8, kRelaxed);
  }

  std::atomic<uint64_t> version_ = 0;  // odd while the line changes
  std::atomic<uint64_t> length_ = 0;   // in ticks; 0 if there is no line
  std::atomic<uint64_t> ticks_ = 0;
  std::atomic<Time> time_ = 0;
  std::atomic<uint64_t> rate_ = 0;  // nanoseconds a tick, times 2^32
  std::atomic<Time> end_of_line_ = 0;
  std::atomic<Time> floor_ = 0;
  std::atomic<Time> due_ = 0;  // for the next line
  Time read_at_ = 0;
  std::atomic<bool> trusts_ticks_ = false;
};

}  // namespace gpurewind::recorder::preload
