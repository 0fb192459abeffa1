#include "replay/what_if/scaling.h"

#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "tests/support/job_builder.h"
#include "trace/formats/open_trace.h"

namespace gpurewind::test {
namespace {

using replay::Scaling;
using testing::HasSubstr;

// Sizes are MiB, even and at least 10, so that PyTorch gives each tensor a segment of just its
// size.
Trace RunThatHolds(std::initializer_list<int64_t> sizes) {
  Trace trace;
  JobBuilder job(trace, 1);
  Time now = 0;
  for (const int64_t size : sizes)
    ++now, job.Memory(MemoryAction::Allocate, now, now << 40, size * kMiB);
  trace.processes = {job.process};
  Normalize(trace);
  return trace;
}

Result<Scaling> From(const Trace& at_two, const Trace& at_four) {
  return Scaling::Between({4, &at_four, "b"}, {2, &at_two, "a"});
}

TEST(Scaling, EachRequestKeepsItsOwnLaw) {
  const Trace small = RunThatHolds({100, 20, 40});
  const Trace large = RunThatHolds({100, 40, 160});
  const Result<Scaling> scaling = From(small, large);
  ASSERT_TRUE(scaling.ok());
  const replay::Prediction at_ten = scaling->At(10);
  EXPECT_EQ(at_ten.peak_requested, (100 + 100 + 1000) * kMiB);
  EXPECT_EQ(at_ten.range, std::pair(1200 * kMiB, 1200 * kMiB));
  EXPECT_EQ(scaling->Largest(1200 * kMiB), 10);
  EXPECT_EQ(scaling->Largest(1199 * kMiB), 9);
  EXPECT_EQ(scaling->Largest(50 * kMiB), std::nullopt);
  EXPECT_EQ(scaling->Fits(11, 1200 * kMiB), false);
}

TEST(Scaling, AWorkspaceThatOnlyOneRunHasWidensTheRangeAndMisalignsNothing) {
  const Trace small = RunThatHolds({100, 20, 30, 50, 70});
  const Trace large = RunThatHolds({100, 14, 40, 60, 100, 140});
  const Result<Scaling> scaling = From(small, large);
  ASSERT_TRUE(scaling.ok());
  constexpr int64_t kExplained = 100 + 80 + 120 + 200 + 280;
  EXPECT_EQ(scaling->At(8).range, std::pair((kExplained + 14) * kMiB, (kExplained + 28) * kMiB));
  EXPECT_EQ(scaling->Fits(8, (kExplained + 20) * kMiB), std::nullopt);
}

TEST(Scaling, RefusesRunsThatCannotTell) {
  const Trace run = RunThatHolds({100, 20, 40});
  EXPECT_THAT(From(run, run).status().message(), HasSubstr("no request grows"));
  EXPECT_THAT(From(run, RunThatHolds({130, 26, 54})).status().message(), HasSubstr("one job"));
  EXPECT_THAT(From(run, RunThatHolds({})).status().message(), HasSubstr("b: it holds no requests"));
  Trace failed = RunThatHolds({100, 40, 80});
  failed.processes[0].memory.back().action = MemoryAction::OutOfMemory;
  EXPECT_THAT(From(run, failed).status().message(), HasSubstr("b: it ran out of memory"));
}

// The real run at 1024 ends with 3,056 MiB in its segments, and never gave one back.
TEST(Scaling, PredictsARealGpusPeakAtFourTimesTheContext) {
  SKIP_WITHOUT_REAL_DATA();
  const Result<Trace> small = OpenTrace(RealDataPath("more/inference-context-128.pickle.gz"));
  const Result<Trace> large = OpenTrace(RealDataPath("more/inference-context-256.pickle.gz"));
  ASSERT_TRUE(small.ok() && large.ok());
  const Result<Scaling> scaling = Scaling::Between({128, &*small, "a"}, {256, &*large, "b"});
  ASSERT_TRUE(scaling.ok());
  EXPECT_NEAR(scaling->At(1024).peak_reserved, 3056 * kMiB, 30 * kMiB);
}

}  // namespace
}  // namespace gpurewind::test
