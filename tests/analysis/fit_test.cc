// `fit -- COMMAND`, on runs that are written down.
#include <gmock/gmock.h>

#include "analysis/fit/cards.h"
#include "analysis/fit/job_fit.h"
#include "base/lists/model_facts.h"
#include "tests/support/training_job.h"

namespace gpurewind::test {
namespace {

using analysis::DryRun;
using analysis::JobFitter;
using analysis::RunWanted;
using analysis::ValueKind;
using testing::ElementsAre;
using testing::HasSubstr;

// Five steps beside 100 MiB of weights, after which it is ended.
DryRun FiveSteps(const std::function<void(TrainingJob&, int64_t step)>& work,
                 std::optional<ValueKind> reads = {}) {
  TrainingJob job;
  job.job.process.facts = {{kFrameworkFact, "PyTorch 2.11"}, {kEndedAfterStepsFact, "5"}};
  job.Allocate(100, 1);
  for (int64_t step = 0; step < 5; ++step) job.MarkedStep([&] { work(job, step); });
  if (!reads) return {job.Finish()};
  job.job.Launch(0, 0, 1, 2, "Memcpy DtoH (Device -> Pageable)");
  job.job.process.calls[0].stack = job.trace.names.InternStack(
      {{job.trace.names.Intern("job.py"), job.trace.names.Intern("log"), 7}});
  return {job.Finish(), {{10, JobBuilder::At(0), 1, *reads}}};
}

DryRun Holding(int64_t size, std::optional<ValueKind> reads = {}) {
  return FiveSteps([&](TrainingJob& job, int64_t) { job.Free(job.Allocate(size, 2)); }, reads);
}

analysis::SizeFit FitOf(const std::function<DryRun(const RunWanted&)>& job, int64_t capacity) {
  return JobFitter(job, capacity * kMiB).At(std::nullopt)->fit;
}

TEST(JobFit, IsExactAtTheBrim) {
  const auto job = [](const RunWanted&) { return Holding(400); };
  EXPECT_EQ(FitOf(job, 500).fits, true);
  EXPECT_EQ(FitOf(job, 498).fits, false);
}

TEST(JobFit, ANumberThatChangesNoRequestIsOnlyNamed) {
  const auto fit = FitOf([](const RunWanted&) { return Holding(400, ValueKind::kNumbers); }, 1000);
  EXPECT_EQ(fit.fits, true);
  EXPECT_THAT(fit.uncomputed, ElementsAre("job.py:7 in log"));
}

TEST(JobFit, ANumberThatChangesOneLeavesItOpenEitherWay) {
  const auto job = [](const RunWanted& run) {
    return Holding(run.other_guesses.empty() ? 400 : 402, ValueKind::kNumbers);
  };
  for (const int64_t capacity : {200, 3000}) {
    EXPECT_EQ(FitOf(job, capacity).fits, std::nullopt);
    EXPECT_THAT(FitOf(job, capacity).doubts, ElementsAre(HasSubstr("job.py:7")));
  }
}

TEST(JobFit, ABranchGivesARange) {
  const auto job = [](const RunWanted& run) {
    return Holding(run.other_guesses.empty() ? 400 : 900, ValueKind::kFlags);
  };
  EXPECT_EQ(FitOf(job, 400).fits, false);
  EXPECT_EQ(FitOf(job, 700).fits, std::nullopt);
  EXPECT_EQ(FitOf(job, 1000).fits, true);
  EXPECT_EQ(FitOf(job, 1000).peak->range, std::pair(500 * kMiB, 1000 * kMiB));
}

TEST(JobFit, GrowthLeavesItOpenUnlessTheJobEndedByItself) {
  DryRun leaking = FiveSteps([](TrainingJob& job, int64_t) { job.Allocate(10, 2); });
  const auto job = [&](const RunWanted&) { return leaking; };
  EXPECT_THAT(FitOf(job, 3000).doubts, ElementsAre(HasSubstr("by 10.0 MiB a step")));
  EXPECT_EQ(FitOf(job, 3000).fits, std::nullopt);
  EXPECT_EQ(FitOf(job, 120).fits, false);
  leaking.trace.processes[0].facts.erase(kEndedAfterStepsFact);
  EXPECT_EQ(FitOf(job, 3000).fits, true);
}

TEST(JobFit, StepsOfDifferentSizesNeedRoomForALargerOne) {
  const auto job = [](const RunWanted&) {
    return FiveSteps([](TrainingJob& run, int64_t step) {
      run.Free(run.Allocate(step % 2 == 0 ? 400 : 300, 2));
    });
  };
  EXPECT_EQ(FitOf(job, 1600).fits, std::nullopt);
  EXPECT_EQ(FitOf(job, 1700).fits, true);
}

TEST(JobFit, TheLargestSizeTakesFewRunsAndTheNextIsTried) {
  for (const int64_t power : {1, 2}) {
    const auto job = [&](const RunWanted& run) {
      return Holding(10 * *run.size * (power == 2 ? *run.size : 1));
    };
    JobFitter fitter(job, 3500 * kMiB);
    const auto fit = analysis::FindLargest(fitter, {1, 4096}, 3500 * kMiB, [](const auto&) {});
    EXPECT_EQ(fit->largest, power == 1 ? 340 : 18);
    EXPECT_EQ(fit->runs.size(), 4);
    EXPECT_EQ(fit->runs.back().size, *fit->largest + 1);
    EXPECT_EQ(fit->runs.back().fits, false);
  }
}

TEST(JobFit, ANumberThatOnlyABranchReadsIsVariedToo) {
  const auto job = [](const RunWanted& run) {
    if (!run.other_guesses.contains(ValueKind::kFlags)) return Holding(400, ValueKind::kFlags);
    return Holding(run.other_guesses.size() == 1 ? 400 : 402, ValueKind::kNumbers);
  };
  EXPECT_EQ(FitOf(job, 3000).fits, std::nullopt);
}

TEST(JobFit, ALaterStageThatFailsLeavesItOpen) {
  DryRun run = Holding(400);
  run.trace.processes[0].is_job = false;
  Process& stage = run.trace.processes.emplace_back();
  stage.start = *run.trace.processes[0].end + 1;
  stage.end = *stage.start + 1;
  stage.exit_code = 1;
  EXPECT_EQ(FitOf([&](const RunWanted&) { return run; }, 3000).fits, std::nullopt);
}

TEST(JobFit, TheEndsOfTheRangeAreAnswersToo) {
  JobFitter fitter([](const RunWanted& run) { return Holding(10 * *run.size); }, 1000 * kMiB);
  EXPECT_EQ(analysis::FindLargest(fitter, {3, 20}, 1000 * kMiB, [](const auto&) {})->largest, 20);
  const auto none = analysis::FindLargest(fitter, {91, 200}, 1000 * kMiB, [](const auto&) {});
  EXPECT_EQ(none->largest, std::nullopt);
  EXPECT_EQ(none->answer.fits, false);
}

TEST(JobFit, ALoopIsReadsForLongWithNoNewPass) {
  DryRun run = Holding(10);
  run.trace.processes[0].end.reset();
  for (Time second = 0; second < 20; ++second)
    run.reads.push_back({10, JobBuilder::At(0) + second * kSecond});
  EXPECT_TRUE(analysis::LoopsOnUncomputedValue(run));
  run.trace.processes[0].ranges.push_back(
      {.start = run.reads[10].time, .kind = RangeKind::Evaluation});
  EXPECT_FALSE(analysis::LoopsOnUncomputedValue(run));
}

TEST(Cards, AreKnownHoweverTheyAreSpelled) {
  const auto bytes = [](std::string_view name, bool nccl = false) {
    return analysis::CapacityOfCard(name, nccl)->bytes;
  };
  EXPECT_EQ(bytes("RTX 4090"), bytes("4090"));
  EXPECT_EQ(bytes("A100"), bytes("a100-40gb"));
  EXPECT_GT(bytes("a100-80GB"), 78 * kGiB);
  EXPECT_EQ(bytes("h100") - bytes("h100", true), 1536 * kMiB);
  EXPECT_THAT(analysis::CapacityOfCard("a10", false).status().message(), HasSubstr("a10g"));
}

}  // namespace
}  // namespace gpurewind::test
