// What a reader makes of launches that CUPTI did not time.
#include <gmock/gmock.h>

#include "schema/retention/checkpoint.h"
#include "schema/rings/ring_layout.h"
#include "tests/support/job_builder.h"
#include "trace/formats/native/collective_kernels.h"
#include "trace/formats/native/finish_recording.h"

namespace gpurewind::test {
namespace {

constexpr uint32_t kKernelName = 1;

// One thread's launches of one kernel on one stream, a millisecond apart.
struct Launches {
  void Add(int64_t threads, uint32_t correlation) {
    now += 1'000'000;
    calls.Append(schema::CallEntry(now, 0, threads, 0, kKernelName, 0, 0, 0, CallKind::Kernel, 0));
    calls.Append(schema::CallResult(now + 1, sequence, 0, correlation));
    sequence += 2;
  }
  void AddTimed(int64_t threads, Time length) {
    const auto correlation = static_cast<uint32_t>(sequence + 1);
    Add(threads, correlation);
    activities.Append(schema::Activity(now + 10, now + 10 + length, -1, 7, correlation, kKernelName,
                                       kNoIndex, 0, OperationKind::Kernel, Timing::Measured));
  }

  Time now = 1'000'000'000;
  uint64_t sequence = 0;
  schema::Slice calls{1, 0};
  schema::Slice activities{2, 0};
};

TEST(Estimates, LengthsThatWereMeasuredOutliveTheirRecords) {
  schema::Slice definitions{schema::kDefinitionRing, 0};
  definitions.Append(schema::Blob(kKernelName), "gemm");
  definitions.Append(schema::StreamInfo(7, 0, 0, 0, 0));
  Launches launches;
  launches.AddTimed(32, 10'000);
  launches.AddTimed(32, 30'000);
  launches.AddTimed(64, 500'000);
  schema::Checkpointer checkpointer;
  // CUPTI's ring may be drained before the launching thread's.
  checkpointer.Follow({.slices = {definitions, launches.activities, launches.calls}});

  Names names;
  SourceReader reader(names, 0);
  for (const schema::Chunk& chunk : checkpointer.Checkpoint({})) {
    for (const schema::Slice& slice : chunk.slices) reader.Restore(slice);
  }
  launches.calls = {1, launches.sequence};
  launches.Add(64, 0);
  launches.Add(32, 0);
  reader.Read(launches.calls);
  const Process process = FinishProcess(reader.contents(), names);

  std::vector<Time> lengths;
  for (const Operation& operation : process.operations) {
    EXPECT_EQ(operation.timing, Timing::Estimated);
    lengths.push_back(operation.end - operation.start);
  }
  EXPECT_THAT(lengths, ::testing::ElementsAre(500'000, 20'000));
  EXPECT_TRUE(process.attachments.empty());
}

class CollectiveKernels : public ::testing::Test {
 protected:
  void Call(const char* name, Time start, Time end, int32_t status = 0) {
    job_.process.ranges.push_back({JobBuilder::At(start), JobBuilder::At(end),
                                   trace_.names.Intern(name), 0, 0, status, RangeKind::Library});
  }
  void AllReduce(Index stream, Time start, Time end, int32_t status = 0) {
    Call("ncclAllReduce", start, end, status);
    job_.process.collectives.push_back(
        {.time = JobBuilder::At(start), .count = 1, .stream = stream, .device = 0});
  }
  Index Kernel(Index stream, Time issued) { return job_.Launch(stream, issued, 900, 901, "nccl"); }
  std::vector<Index> Ties() {
    TieCollectivesToKernels(job_.process, trace_.names);
    std::vector<Index> ties;
    ties.reserve(job_.process.collectives.size());
    for (const Collective& one : job_.process.collectives) ties.push_back(one.operation);
    return ties;
  }

  Trace trace_;
  JobBuilder job_{trace_, 2};
};

TEST_F(CollectiveKernels, AGroupLaunchesOnItsFirstStreamOnly) {
  Call("ncclGroupStart", 0, 1);
  AllReduce(0, 2, 3);
  AllReduce(1, 4, 5);
  Call("ncclGroupEnd", 6, 10);
  const Index groups = Kernel(0, 7);
  AllReduce(1, 20, 25);
  const Index later = Kernel(1, 21);
  EXPECT_THAT(Ties(), ::testing::ElementsAre(groups, groups, later));
}

TEST_F(CollectiveKernels, OneThatLaunchesNothingTakesNoLaterKernel) {
  AllReduce(0, 0, 5);
  AllReduce(0, 10, 15);
  const Index later = Kernel(0, 11);
  EXPECT_THAT(Ties(), ::testing::ElementsAre(kNoIndex, later));
}

TEST_F(CollectiveKernels, OneThatDoesNotBlockLaunchesAfterItsCall) {
  constexpr int32_t kInProgress = 7;
  AllReduce(0, 0, 5, kInProgress);
  const Index later = Kernel(0, 11);
  EXPECT_THAT(Ties(), ::testing::ElementsAre(later));
}

}  // namespace
}  // namespace gpurewind::test
