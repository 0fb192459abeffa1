#include "recorder/preload/tick_clock.h"

#include <gtest/gtest.h>

#include <functional>
#include <random>
#include <utility>

namespace gpurewind::recorder::preload {
namespace {

struct Machine {
  static uint64_t Ticks() { return static_cast<uint64_t>(ticks); }
  static Time Clock() {
    ++clock_readings;
    Pass(delay_in_clock);
    if (interruption) std::exchange(interruption, nullptr)();
    return now;
  }
  static void Pass(Time time) {
    now += time;
    ticks += ticks_a_nanosecond * static_cast<double>(time);
  }

  static inline Time now;
  static inline double ticks;
  static inline double ticks_a_nanosecond;
  static inline Time delay_in_clock;
  static inline int clock_readings;
  static inline std::function<void()> interruption;  // of the next reading of the clock
};

class TickClockTest : public testing::Test {
 protected:
  static constexpr int kReadings = 20'000;

  TickClockTest() {
    Machine::now = 5'000'000'000'000;
    Machine::ticks = 1e12;
    Machine::ticks_a_nanosecond = 2.445;
    Machine::delay_in_clock = 20;
  }

  // The largest error in about 100 ms of readings, none of which may go back.
  Time Read() {
    Machine::clock_readings = 0;
    Time worst = 0;
    for (int i = 0; i < kReadings; ++i) {
      Machine::Pass(static_cast<Time>(random_() % 10'000));
      const Time time = clock_.Now();
      EXPECT_GE(time, std::exchange(latest_, time));
      worst = std::max(worst, std::abs(time - Machine::now));
    }
    return worst;
  }

  TickClock<Machine> clock_;
  std::mt19937 random_{1};
  Time latest_ = 0;
};

TEST_F(TickClockTest, ReadsOnlyTheClockUnlessTicksAreTrusted) {
  EXPECT_EQ(Read(), 0);
  EXPECT_EQ(Machine::clock_readings, kReadings);
}

TEST_F(TickClockTest, FollowsTheClockWhileSeldomReadingIt) {
  clock_.TrustTicks();
  EXPECT_LT(Read(), 100);
  EXPECT_LT(Read(), 100);
  EXPECT_LT(Machine::clock_readings, kReadings / 100);
}

TEST_F(TickClockTest, RecoversFromASlewWithinOneLine) {
  clock_.TrustTicks();
  Read();
  for (const double change : {1.0005, 0.999, 1.05, 0.9}) {
    Machine::ticks_a_nanosecond *= change;
    EXPECT_LT(Read(), 1.2 * std::abs(change - 1) * TickClock<Machine>::kLineLength);
    EXPECT_LT(Read(), 100);
  }
}

TEST_F(TickClockTest, IsNotMisledByAJumpOfTheCounterOrByInterruptions) {
  clock_.TrustTicks();
  Read();
  for (const double jump : {1e11, -5e11}) {
    Machine::ticks += jump;
    EXPECT_LT(Read(), 100);
  }
  Machine::delay_in_clock = 30'000;
  EXPECT_LT(Read(), 100 + Machine::delay_in_clock);
}

TEST_F(TickClockTest, IsNotAheadWhenAnotherThreadStartsTheNextLineFirst) {
  clock_.TrustTicks();
  Read();
  Machine::interruption = [&] { clock_.Now(); };
  EXPECT_LT(Read(), 100);
  EXPECT_FALSE(Machine::interruption);
}

}  // namespace
}  // namespace gpurewind::recorder::preload
