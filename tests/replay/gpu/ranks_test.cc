// Traces of several ranks: played by one replay, and by one for each rank through NCCL.
#include <fmt/format.h>

#include "tests/replay/gpu/fixture.h"

namespace gpurewind::test {
namespace {

using nlohmann::json;
using testing::HasSubstr;

Words Torchrun(int rank) {
  return {fmt::format("RANK={}", rank), fmt::format("LOCAL_RANK={}", rank), "WORLD_SIZE=2"};
}

Words Srun(int rank) {
  return {fmt::format("SLURM_PROCID={}", rank), fmt::format("SLURM_LOCALID={}", rank),
          "SLURM_STEP_NUM_TASKS=2", "SLURM_JOB_ID=17"};
}

Words Mpirun(int rank) {
  return {fmt::format("OMPI_COMM_WORLD_RANK={}", rank), "OMPI_COMM_WORLD_SIZE=2",
          fmt::format("OMPI_COMM_WORLD_LOCAL_RANK={}", rank)};
}

class GpuRanks : public GpuEngine {
 protected:
  GpuRanks() {
    device_ = {"--gpus", "2"};
    std::filesystem::create_directory(meeting_place_);
  }

  void Add(int rank, std::string_view name, int64_t sequence, Index communicator = 0,
           int64_t count = 1000) {
    JobBuilder& job = jobs_[rank];
    const Time time = 1000 * std::ssize(job.process.collectives);
    job.AllReduce(communicator, sequence, 0, time, time + 5, time + 900);
    Collective& collective = job.process.collectives.back();
    collective.name = trace_.names.Intern(name);
    collective.data_type = trace_.names.Intern("float32");
    collective.count = count;
    collective.peer = name == "send" || name == "recv" ? 1 - rank : 1;
  }

  // Each rank first joins the collective that the other joins second.
  void AddInOppositeOrders() {
    for (const int rank : {0, 1}) {
      for (const int communicator : {rank, 1 - rank}) Add(rank, "all_reduce", 1, communicator);
      for (Operation& operation : jobs_[rank].process.operations)
        operation.timing = Timing::Estimated;
    }
  }

  void StoreRanks() {
    for (const int rank : {0, 1}) {
      Process& process = trace_.processes.emplace_back(jobs_[rank].process);
      process.rank = rank;
      process.pid = 100 + rank;
      for (Communicator& communicator : process.communicators) {
        communicator.rank = rank;
        communicator.device = 0;
      }
    }
    Store();
  }

  Words RankCommand(Words flags) const {
    flags.insert(flags.end(), {"--json", "--rendezvous", meeting_place_});
    return ReplayCommand(flags);
  }

  std::array<CommandResult, 2> Launch(Words (*launcher)(int), const Words& flags,
                                      const Words& second_flags) const {
    RunningCommand second(RankCommand(second_flags), launcher(1));
    return {RunCommand(RankCommand(flags), launcher(0)), second.Wait()};
  }

  json RunsTogether(Words (*launcher)(int), const Words& flags = {}) const {
    const auto [first, second] = Launch(launcher, flags, flags);
    EXPECT_EQ(second.exit_code, 0) << second.err;
    EXPECT_EQ(second.out, "");
    EXPECT_TRUE(std::filesystem::is_empty(meeting_place_));
    return RunsOf(first);
  }

  std::array<JobBuilder, 2> jobs_{JobBuilder(trace_, 1), JobBuilder(trace_, 1)};
  std::filesystem::path meeting_place_ = folder_ / "meet";
};

TEST_F(GpuRanks, EveryKindOfCollectiveGoesThroughNcclUnderEachLauncher) {
  int64_t sequence = 0;
  for (const char* name : {"all_reduce", "reduce", "broadcast", "all_gather", "reduce_scatter",
                           "all_to_all", "gather", "scatter"}) {
    ++sequence;
    for (const int rank : {0, 1}) Add(rank, name, sequence);
  }
  Add(0, "send", 1);
  Add(1, "recv", 1);
  StoreRanks();
  for (const auto launcher : {Torchrun, Srun, Mpirun}) {
    const json runs = RunsTogether(launcher, {"--max-inflight", "none,1"});
    for (const json& run : runs) {
      EXPECT_EQ(run["outcome"], "fits");
      EXPECT_EQ(run["nccl_calls"], 18);
      EXPECT_EQ(run["devices"][1]["collectives"], 9);
    }
  }
  EXPECT_EQ(Counted("collectives"), 3 * 2 * 18);
}

TEST_F(GpuRanks, OneReplayPlaysAllRanksWithTimedKernelsEvenOnOneGpu) {
  for (const int rank : {0, 1}) Add(rank, "all_reduce", 1);
  StoreRanks();
  device_ = {};
  const json run = Runs()[0];
  EXPECT_EQ(run["outcome"], "fits");
  EXPECT_EQ(run["devices"].size(), 2);
  EXPECT_EQ(Counted("collectives"), 0);
}

TEST_F(GpuRanks, CollectivesThatTheRanksDidNotMakeAlikeStayTimed) {
  for (const int rank : {0, 1}) Add(rank, "all_reduce", 1);
  for (const int rank : {0, 1}) Add(rank, "all_reduce", 2, 0, 1000 + rank);
  Add(0, "all_reduce", 3);
  StoreRanks();
  const json run = RunsTogether(Torchrun)[0];
  EXPECT_EQ(run["outcome"], run["predicted"]["outcome"]);
  EXPECT_EQ(Counted("collectives"), 2);
  EXPECT_THAT(run["notes"].dump(), HasSubstr("3 of the collectives did not go through NCCL"));
}

TEST_F(GpuRanks, ADeadlockInNcclEndsAtTheDeadline) {
  AddInOppositeOrders();
  StoreRanks();
  const json run = RunsTogether(Torchrun, {"--deadline", "1"})[0];
  EXPECT_EQ(run["outcome"], "deadlock");
  EXPECT_EQ(run["findings"][1]["kind"], "hang");
  EXPECT_EQ(run["findings"][1]["rank"], 1);
  EXPECT_EQ(run["findings"][1]["operation"], 1);
}

TEST_F(GpuRanks, TheSameDeadlockShowsWithTimedKernels) {
  AddInOppositeOrders();
  StoreRanks();
  const json run = Runs()[0];
  EXPECT_EQ(run["predicted"]["outcome"], "deadlock");
  EXPECT_EQ(run["outcome"], "deadlock");
}

TEST_F(GpuRanks, FilesOfAKilledReplayDoNotMisleadTheNext) {
  for (const int rank : {0, 1}) Add(rank, "all_reduce", 1);
  StoreRanks();
  for (const int rank : {1, 0}) {
    const RunningCommand abandoned(RankCommand({}), Torchrun(rank));
    const auto has_left_a_file = [&] {
      return std::ranges::any_of(
          std::filesystem::recursive_directory_iterator(meeting_place_), [&](const auto& file) {
            return file.path().filename() == (rank == 0 ? "invitation" : "hello.1");
          });
    };
    while (!has_left_a_file()) usleep(1000);
  }
  EXPECT_EQ(RunsTogether(Torchrun)[0]["nccl_calls"], 2);
}

TEST_F(GpuRanks, OneRanksTroubleEndsAllWithItsReason) {
  for (const int rank : {0, 1}) Add(rank, "all_reduce", 1);
  StoreRanks();
  for (const CommandResult& rank :
       Launch(Torchrun, {}, {"--nccl-library", folder_ / "absent.so"})) {
    EXPECT_EQ(rank.exit_code, 1);
    EXPECT_THAT(rank.err, HasSubstr("cannot load NCCL"));
  }
  for (const CommandResult& rank : Launch(Torchrun, {}, {"--max-inflight", "4"})) {
    EXPECT_EQ(rank.exit_code, 1);
    EXPECT_THAT(rank.err, HasSubstr("other flags"));
  }
  const CommandResult too_many = RunCommand(RankCommand({}), {"RANK=0", "WORLD_SIZE=3"});
  EXPECT_THAT(too_many.err, HasSubstr("holds 2 ranks, and 3 replays were started"));
}

}  // namespace
}  // namespace gpurewind::test
