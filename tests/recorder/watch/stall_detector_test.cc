#include "recorder/supervisor/watch/stall_detector.h"

#include <gtest/gtest.h>

#include <functional>

#include "base/units.h"

namespace gpurewind {
namespace {

constexpr Time kStart = 1000 * kSecond;

struct Stillness {
  Time plain;
  Time apart_from_spins;
};

// Plays ten minutes, calling `each_second`, and gives the whole seconds since the last movement.
Stillness Play(
    std::vector<recorder::ProcessPulse> job,
    const std::function<void(std::vector<recorder::ProcessPulse>&, int second)>& each_second) {
  recorder::StallDetector detector(120 * kSecond, kStart);
  Time now = kStart;
  for (int second = 0; second < 600; ++second) {
    each_second(job, second);
    detector.Observe(now += kSecond, job);
  }
  return {(now - detector.last_movement()) / kSecond,
          (now - detector.last_sure_movement()) / kSecond};
}

const recorder::ProcessPulse kTrainer{.pid = 1, .last_device_progress = kStart};
const recorder::ProcessPulse kWaiter{
    .pid = 2, .last_device_progress = kStart, .waits_for_device = true};
const recorder::ProcessPulse kHelper{.pid = 3};

TEST(StallDetector, HeartbeatsAndWatchdogsAreNoMovement) {
  EXPECT_EQ(Play({kTrainer, kHelper},
                 [](auto& job, int second) {
                   job[0].cpu += kSecond / 50;
                   job[0].written += 200;
                   if (second % 30 == 0) job[1].read += 50'000;
                 })
                .plain,
            600);
}

TEST(StallDetector, ASlowSaveACompilerAndGrowthAre) {
  EXPECT_LT(Play({kTrainer}, [](auto& job, int) { job[0].written += 20'000; }).plain, 15);
  EXPECT_LT(Play({kTrainer}, [](auto& job, int) { job[0].resident += 1 << 20; }).plain, 15);
  const Stillness compiling =
      Play({kTrainer, kHelper}, [](auto& job, int) { job[1].cpu += kSecond; });
  EXPECT_LT(compiling.apart_from_spins, 15);
}

TEST(StallDetector, SpinningInAWaitForTheDeviceIsNone) {
  const auto spin = [](auto& job, int) { job[0].cpu += 2 * kSecond; };
  EXPECT_EQ(Play({kWaiter, kTrainer}, spin).plain, 600);
  const Stillness outside_cuda = Play({kTrainer}, spin);
  EXPECT_LT(outside_cuda.plain, 15);
  EXPECT_EQ(outside_cuda.apart_from_spins, 600);
}

TEST(StallDetector, ABusyLoggerCannotHideThatEveryRankWaits) {
  EXPECT_EQ(Play({kWaiter, kHelper}, [](auto& job, int) { job[1].written += 1 << 20; }).plain, 600);
}

TEST(StallDetector, ARankThatWorksBeforeItsFirstLaunchMovesTheJob) {
  const recorder::ProcessPulse late{.pid = 4, .is_late_rank = true};
  EXPECT_LT(Play({kWaiter, late}, [](auto& job, int) { job[1].cpu += kSecond; }).apart_from_spins,
            15);
  EXPECT_EQ(Play({kWaiter, late}, [](auto& job, int) { job[0].cpu += kSecond; }).plain, 600);
}

TEST(StallDetector, AnyOutputCountsInAJobWithNoDeviceButNotItsLaunchers) {
  const auto print = [](auto& job, int second) { job[0].written += second % 60 == 0 ? 10 : 0; };
  EXPECT_LT(Play({kHelper}, print).plain, 61);
  EXPECT_EQ(Play({{.pid = 4, .is_launcher = true}}, print).plain, 600);
}

TEST(StallDetector, FinishedWorkIsMovementAndSuspensionIsLeftOut) {
  EXPECT_EQ(Play({kWaiter},
                 [](auto& job, int second) {
                   if (second == 400) job[0].last_device_progress = kStart + 400 * kSecond;
                 })
                .plain,
            200);
  recorder::StallDetector detector(120 * kSecond, kStart);
  detector.Skip(3600 * kSecond);
  detector.Observe(kStart + 3601 * kSecond, {kTrainer});
  EXPECT_EQ(detector.last_movement(), kStart + 3600 * kSecond);
}

}  // namespace
}  // namespace gpurewind
