#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>

#include "analysis/advice/replay_advice.h"
#include "base/shell_word.h"
#include "base/text.h"
#include "tests/support/job_builder.h"
#include "trace/derived/memory_owners.h"
#include "trace/derived/series.h"
#include "trace/derived/steps.h"

namespace gpurewind {
namespace {

using test::JobBuilder;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

class OneJob : public testing::Test {
 protected:
  Process& Finish() {
    trace_.processes = {job_.process};
    Normalize(trace_);
    return trace_.processes[0];
  }

  std::vector<Time> StepStarts() {
    FindSteps(Finish(), trace_.names);
    std::vector<Time> starts;
    for (const Range& range : trace_.processes[0].ranges) {
      if (range.kind == RangeKind::Step)
        starts.push_back((range.start - JobBuilder::kEpoch) / 1000);
    }
    return starts;
  }

  Trace trace_;
  JobBuilder job_{trace_, 2};
};

TEST_F(OneJob, AStartGoesBeforeALaunchAtTheSameMoment) {
  job_.Launch(0, 0, 10, 30);
  job_.Launch(0, 10, 30, 40);
  const QueueSeries queues = QueueDepth(Finish(), 0);
  EXPECT_EQ(queues.streams.at(0).queued.Peak(), 1);
  EXPECT_EQ(queues.in_flight.Peak(), 2);
}

TEST_F(OneJob, AGraphCountsOnceAndWorkWithNoLaunchNotAtAll) {
  job_.Launch(0, 0, 10, 20);
  job_.process.operations.push_back({JobBuilder::At(20), JobBuilder::At(50), 0, 0, 1, 0});
  job_.process.operations.push_back({JobBuilder::At(1), JobBuilder::At(9), 0, 0, 0, kNoIndex});
  const QueueSeries queues = QueueDepth(Finish(), 0);
  EXPECT_THAT(queues.in_flight.values, ElementsAre(1, 0));
  EXPECT_EQ(queues.in_flight.times.back(), JobBuilder::At(50));
}

TEST_F(OneJob, MemoryThatTheTraceDoesNotGiveIsUnknownNotZero) {
  job_.Memory(MemoryAction::Allocate, 1, 0x100, 1000);
  const MemorySeries memory = DeviceMemory(Finish(), 0);
  EXPECT_EQ(memory.requested->Peak(), 1000);
  EXPECT_FALSE(memory.allocated);
  EXPECT_FALSE(memory.reserved);
}

TEST_F(OneJob, OnlyAFreeThatHadToWaitIsAwaiting) {
  for (const Time at : {10, 20}) {
    job_.Memory(MemoryAction::Allocate, at, 0x100, 3000 - 100 * at);
    if (at == 20) job_.Memory(MemoryAction::RecordStream, at + 1, 0x100, kUnknownSize, 1);
    job_.Memory(MemoryAction::FreeRequested, at + 2, 0x100, kUnknownSize);
    job_.Memory(MemoryAction::FreeCompleted, at + 3, 0x100, kUnknownSize);
  }
  const MemorySeries memory = DeviceMemory(Finish(), 0);
  EXPECT_THAT(memory.requested->values, ElementsAre(2000, 0, 1000, 0));
  EXPECT_THAT(memory.awaiting->values, ElementsAre(1000, 0));
}

TEST_F(OneJob, OwnersAreThoseAtThePeakNotAtTheEnd) {
  const auto allocate = [&](Time time, int64_t bytes, uint32_t line) {
    job_.Memory(MemoryAction::Allocate, time, time, bytes);
    job_.process.memory.back().stack = trace_.names.InternStack({{1, 1, line}});
  };
  trace_.names.Intern("train.py");
  allocate(1, 300, 10);
  allocate(2, 200, 20);
  allocate(3, 200, 20);
  job_.Memory(MemoryAction::Free, 4, 2, 200);
  allocate(5, 100, 30);
  const std::vector<MemoryOwner> owners =
      OwnersAtPeak(BlockHistory::OfDevice(Finish(), 0), trace_.names);
  ASSERT_EQ(owners.size(), 2);
  EXPECT_EQ(std::tuple(owners[0].site.line.line, owners[0].bytes, owners[0].blocks),
            std::tuple(20, 400, 2));
  EXPECT_EQ(std::tuple(owners[1].site.line.line, owners[1].bytes, owners[1].blocks),
            std::tuple(10, 300, 1));
}

TEST_F(OneJob, StepsComeFromRepetitionNotFromLayersOrSetUp) {
  Time now = 0;
  const auto launch = [&](const char* name) {
    job_.Launch(0, now, now + 2, now + 3, name), now += 10;
  };
  for (int weight = 0; weight < 6; ++weight) launch("initialise");
  for (int step = 0; step < 4; ++step) {
    launch("embed");
    for (int layer = 0; layer < 3; ++layer) launch("matmul"), launch("add"), launch("relu");
    launch("loss"), launch("adam");
  }
  EXPECT_THAT(StepStarts(), ElementsAre(60, 180, 300, 420));
}

TEST_F(OneJob, OneKernelLaunchedOverAndOverIsNoTrainingLoop) {
  for (Time now = 0; now < 500; now += 10) job_.Launch(0, now, now + 2, now + 3);
  EXPECT_THAT(StepStarts(), testing::IsEmpty());
}

TEST_F(OneJob, StepsComeFromNvtxRangesNamedLikeSteps) {
  Time now = 0;
  for (const char* name : {"Iteration 0", "optimizer.step", "train_step", "forward", "step#12"}) {
    job_.process.ranges.push_back(
        {JobBuilder::At(now), JobBuilder::At(now + 5), trace_.names.Intern(name)});
    now += 10;
  }
  EXPECT_THAT(StepStarts(), ElementsAre(0, 20, 40));
}

TEST_F(OneJob, ACaughtOutOfMemoryIsNotBlamed) {
  job_.process.is_job = true;
  job_.process.exit_code = 1;
  job_.Memory(MemoryAction::OutOfMemory, 1, 0, 1 << 30);
  EXPECT_THAT(analysis::Diagnose((Finish(), trace_)).summary, HasSubstr("1.00 GiB"));
  // An error handler may still make a small tensor.
  job_.Memory(MemoryAction::Allocate, 2, 0x100, 512);
  EXPECT_THAT(analysis::Diagnose((Finish(), trace_)).summary, HasSubstr("1.00 GiB"));
  job_.Memory(MemoryAction::Allocate, 3, 0x1000, 1 << 29);
  EXPECT_THAT(analysis::Diagnose((Finish(), trace_)).summary, HasSubstr("exited with code 1"));
  job_.process.exit_code = 0;
  EXPECT_EQ(analysis::Diagnose((Finish(), trace_)).kind, analysis::VerdictKind::kHealthy);
}

TEST_F(OneJob, AKillIsReportedWithTheCallThatWasOpen) {
  job_.process.is_job = true;
  job_.process.signal = SIGKILL;
  job_.process.calls[job_.AddCall(CallKind::StreamSynchronize, 1, 2, 0)].end = kNever;
  const analysis::Verdict verdict = analysis::Diagnose((Finish(), trace_));
  EXPECT_EQ(verdict.kind, analysis::VerdictKind::kKilled);
  EXPECT_THAT(analysis::TextsOf(verdict.evidence),
              Contains(HasSubstr("StreamSynchronize had not returned")));
}

TEST_F(OneJob, AStickyErrorIsADeviceFault) {
  job_.process.calls[job_.AddCall(CallKind::StreamSynchronize, 1, 2, 0)].status = 700;
  const analysis::Verdict verdict = analysis::Diagnose((Finish(), trace_));
  EXPECT_EQ(verdict.kind, analysis::VerdictKind::kDeviceFault);
  EXPECT_THAT(analysis::TextsOf(verdict.evidence),
              Contains(HasSubstr("CUDA_ERROR_ILLEGAL_ADDRESS")));
}

TEST(Text, FromATraceCannotActOnATerminal) {
  EXPECT_EQ(Printable("a\x1b[2Jb\n\xC2\x9B"), "a\\x1b[2Jb\\x0a\\u009b");
  EXPECT_EQ(Printable("ядро \xFF\xED\xA0\x80"), "ядро ����");
}

TEST(Text, RanksAreListedInRuns) {
  EXPECT_EQ(RankList({3}), "rank 3");
  EXPECT_EQ(RankList({3, 4}), "ranks 3, 4");
  EXPECT_EQ(RankList({0, 1, 2, 5, 7, 8, INT32_MAX}), "ranks 0-2, 5, 7, 8, 2147483647");
}

TEST(Text, AWordIsQuotedOnlyIfAShellWouldChangeIt) {
  EXPECT_EQ(ShellWord("runs/a-1.rewind"), "runs/a-1.rewind");
  EXPECT_EQ(ShellWord("it's $HOME"), R"('it'\''s $HOME')");
  EXPECT_EQ(ShellWord(""), "''");
}

TEST(Text, SizesAreReadAsPeopleTypeThem) {
  for (const char* text : {"8G", "8GiB", "8 gb", "8192M", "8589934592", "0.0078125T"}) {
    EXPECT_EQ(ParseBytes(text), int64_t{8} << 30) << text;
  }
  for (const char* text : {"", "G", "-1", "8X", "8ib", "nan", "1e3", "99999999999T"}) {
    EXPECT_EQ(ParseBytes(text), std::nullopt) << text;
  }
}

}  // namespace
}  // namespace gpurewind
