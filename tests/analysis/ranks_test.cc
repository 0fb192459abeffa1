// Four ranks that stop in a collective, as recordings and as flight recorders' dumps.
#include <csignal>

#include "tests/analysis/verdicts.h"
#include "trace/derived/endings.h"

namespace gpurewind::test {
namespace {

using testing::HasSubstr;

constexpr int kRanks = 4;
constexpr Index kWorld = 0;
constexpr Index kPair = 1;  // ranks 0 and 1, or 2 and 3

class Ranks : public testing::Test, public Recording {
 protected:
  Ranks() {
    ranks_.reserve(kRanks);
    for (int rank = 0; rank < kRanks; ++rank) {
      Process& process = ranks_.emplace_back(trace, 1).process;
      process.rank = rank;
      process.pid = 10 + rank;
      process.communicators = {{.identity = 1, .rank = rank, .size = kRanks},
                               {.identity = 2U + rank / 2, .rank = rank % 2, .size = 2}};
      for (int step = 1; step <= 3; ++step) {
        ranks_[rank].AllReduce(kWorld, step, 0, 100 * step, 100 * step + 1, 100 * step + 9);
        Describe(process.collectives.back());
      }
    }
  }

  void Describe(Collective& collective) {
    collective.count = 1000;
    collective.data_type = trace.names.Intern("float32");
    collective.stack = Site("step", 5);
  }
  // One whose kernel was never seen to end.
  Collective& Enter(int rank, Index group = kWorld, Time time = 1000) {
    Process& process = ranks_[rank].process;
    const auto earlier = std::ranges::count(process.collectives, group, &Collective::communicator);
    ranks_[rank].AllReduce(group, earlier + 1, 0, time, time + 1, time + 2);
    process.operations.back().timing = Timing::Estimated;
    Describe(process.collectives.back());
    return process.collectives.back();
  }
  void End(int rank, Time time, int signal) {
    ranks_[rank].process.end = JobBuilder::At(time);
    ranks_[rank].process.signal = signal;
  }
  void EndAll(Time time, int signal) {
    for (int rank = 0; rank < kRanks; ++rank) End(rank, time + rank, signal);
  }
  // Its watchdog ends it, and the launcher the others.
  void TimeOut(int rank, Time time = 5 * kSeconds) {
    EndAll(time + kSeconds / 10, SIGTERM);
    End(rank, time, SIGABRT);
  }
  void Notice(int rank, Time time, int32_t status) {
    ranks_[rank]
        .process.calls[ranks_[rank].AddCall(CallKind::StreamSynchronize, 2000, time, 0)]
        .status = status;
  }

  std::vector<Process> Processes(int without) const {
    std::vector<Process> processes;
    for (const JobBuilder& rank : ranks_) {
      if (rank.process.rank != without) processes.push_back(rank.process);
    }
    return processes;
  }
  analysis::Verdict Result(int without = -1) const { return Judge(Processes(without)); }
  analysis::Verdict Dumped(int without = -1) const {
    Trace dumps{{.names = trace.names}, Processes(without)};
    for (Process& process : dumps.processes) {
      for (Collective& entry : process.collectives) {
        const bool is_open = process.operations[entry.operation].timing == Timing::Estimated;
        if (entry.state == CollectiveState::Unknown) {
          entry.state = is_open ? CollectiveState::Scheduled : CollectiveState::Completed;
        }
        entry.operation = kNoIndex;
      }
      process.communicators[kWorld].members = {0, 1, 2, 3};
      process.communicators[kPair].members = {*process.rank / 2 * 2, *process.rank / 2 * 2 + 1};
      process = {{.rank = process.rank,
                  .streams = process.streams,
                  .communicators = process.communicators},
                 {.collectives = process.collectives}};
    }
    return analysis::Diagnose(dumps);
  }

  std::vector<JobBuilder> ranks_;
};

TEST_F(Ranks, TheCulpritIsNotTheOneThatTimedOutNorOneThatWaitsToo) {
  Enter(0), Enter(1), Enter(2, kPair);
  TimeOut(0);
  EXPECT_THAT(Result(), Is("missing-rank", {3}));
  EXPECT_THAT(Dumped(), Is("missing-rank", {3}));
}

TEST_F(Ranks, ARankWithNoFileIsNeverAccusedNorAreThoseThatWaitForIt) {
  Enter(0), Enter(1), Enter(2, kPair);
  TimeOut(0);
  EXPECT_THAT(Result(3), Is("unknown"));
  EXPECT_THAT(Dumped(3), Is("unknown"));
  EXPECT_THAT(AllText(Dumped(3)), HasSubstr("does not cover rank 3"));
}

TEST_F(Ranks, NorIsOneWhoseLastRecordsWereLost) {
  Enter(0), Enter(1), Enter(2);
  TimeOut(0);
  ranks_[3].process.gaps.push_back({JobBuilder::At(900), kNever, 7, 0, GapKind::LostRecords});
  EXPECT_THAT(Result(), Is("unknown"));
}

TEST_F(Ranks, ARankThatComesAfterTheTimeoutWasStillTheLateOne) {
  Enter(0), Enter(1), Enter(2), Enter(3, kWorld, 5 * kSeconds + 10);
  TimeOut(0);
  EXPECT_THAT(Result(), Is("missing-rank", {3}));
}

TEST_F(Ranks, ALateRankWithNoPythonIsShownByItsNativeStack) {
  Enter(0), Enter(1), Enter(2);
  TimeOut(0);
  const auto frame = [&](const char* module, const char* function) {
    return Frame{trace.names.Intern(module), trace.names.Intern(function)};
  };
  ThreadSample& sample = trace.sessions[0].thread_samples.emplace_back();
  sample.time = JobBuilder::At(kSeconds);
  sample.thread_id = sample.pid = 13;
  sample.native_stack = trace.names.InternStack(
      {frame("/lib/libc.so.6", "fsync"), frame("/bin/train", "Save(char const*)")});
  EXPECT_THAT(AllText(Result()), HasSubstr("rank 3 was in fsync < Save\n"));
}

TEST_F(Ranks, AnAbortEndsKernelsThatHadNotFinished) {
  for (int rank = 0; rank < 3; ++rank) {
    Enter(rank);
    Process& process = ranks_[rank].process;
    process.operations.back().timing = Timing::Measured;
    process.operations.back().end = JobBuilder::At(4 * kSeconds + 5);
    process.ranges.push_back({JobBuilder::At(4 * kSeconds), JobBuilder::At(4 * kSeconds + 9),
                              trace.names.Intern("ncclCommAbort"), 0, 0, 0, RangeKind::Library});
  }
  TimeOut(0);
  EXPECT_THAT(Result(), Is("missing-rank", {3}));
}

TEST_F(Ranks, ARankWhoseDeviceIsStuckHasNotArrived) {
  ranks_[2].process.operations[ranks_[2].Launch(0, 900, 901, 902, "spin")].timing =
      Timing::Estimated;
  for (int rank = 0; rank < kRanks; ++rank) Enter(rank);
  TimeOut(0, 30 * kSeconds);
  EXPECT_THAT(Result(), Is("missing-rank", {2}));
  EXPECT_THAT(AllText(Result()), HasSubstr("spin had not finished"));
}

TEST_F(Ranks, WhenAllHaveArrivedNobodyIsMissing) {
  Enter(0, kPair), Enter(1, kPair), Enter(2), Enter(3);
  TimeOut(2, 30 * kSeconds);
  EXPECT_THAT(Result(), Is("unknown"));
  EXPECT_THAT(Dumped(), Is("unknown"));
}

TEST_F(Ranks, ACancellationDuringAShortWaitAccusesNobody) {
  Enter(1), Enter(2), Enter(3);
  EndAll(3 * kSeconds, SIGTERM);
  EXPECT_EQ(Result().kind, analysis::VerdictKind::kKilled);
  EndAll(600 * kSeconds, SIGTERM);
  EXPECT_THAT(Result(), Is("missing-rank", {0}));
}

TEST_F(Ranks, NorDoesOneDuringALongCheckpoint) {
  Enter(1), Enter(2), Enter(3);
  EndAll(600 * kSeconds, SIGTERM);
  for (Time second = 0; second < 600; ++second) {
    trace.sessions[0].readings.push_back({JobBuilder::At(second * kSeconds), second * kMiB,
                                          trace.names.Intern(host::kIoBytes), 0, 10});
  }
  EXPECT_EQ(Result().kind, analysis::VerdictKind::kKilled);
}

TEST_F(Ranks, AStallIsDiagnosedWhileItLasts) {
  Enter(1), Enter(2), Enter(3);
  trace.facts[kStillRecordingFact] = "";
  Observe(2 * kSeconds, host::kStall, 2'000'000'000);
  EXPECT_THAT(Result(), Is("missing-rank", {0}));
}

TEST_F(Ranks, ARankThatWasKilledIsTheFirstFailure) {
  Enter(1), Enter(2), Enter(3);
  EndAll(61 * kSeconds, SIGTERM);
  End(0, 60 * kSeconds, SIGKILL);
  EXPECT_THAT(Result(), Is("killed", {0}));
  EXPECT_THAT(AllText(Result()), HasSubstr("ranks 1-3: left waiting for rank 0"));
}

TEST_F(Ranks, AWaiterMayFailOfAnErrorOfItsOwn) {
  Enter(1), Enter(2), Enter(3);
  TimeOut(1);
  Raise(4 * kSeconds, 11, "KeyError: 'label'");
  EXPECT_NE(Result().kind, analysis::VerdictKind::kMissingRank);
}

TEST_F(Ranks, ARankThatFinishesEarlyIsMissing) {
  Enter(0), Enter(1), Enter(2);
  TimeOut(0, 2000);
  ranks_[3].process.signal.reset();
  ranks_[3].process.exit_code = 0;
  ranks_[3].process.end = JobBuilder::At(900);
  EXPECT_THAT(Result(), Is("missing-rank", {3}));
}

TEST_F(Ranks, ProcessesWithNoRankAreKnownByTheirCommunicator) {
  Enter(0), Enter(1), Enter(3);
  TimeOut(0);
  for (JobBuilder& rank : ranks_) rank.process.rank.reset();
  EXPECT_THAT(Result(), Is("missing-rank", {2}));
}

TEST_F(Ranks, ARankMayBeMissingFromTheStart) {
  for (JobBuilder& rank : ranks_) {
    rank.process.communicators.clear();
    rank.process.collectives.clear();
    if (rank.process.rank == 2) continue;
    rank.process.ranges.push_back({JobBuilder::At(1000), kNever,
                                   trace.names.Intern("ncclCommInitRank"), 0, 0, 0,
                                   RangeKind::Library});
  }
  EndAll(600 * kSeconds, SIGTERM);
  EXPECT_THAT(Result(), Is("missing-rank", {2}));
}

TEST_F(Ranks, TheMinorityOfAMismatchIsTheCulprit) {
  Enter(0), Enter(1).name = trace.names.Intern("all_gather"), Enter(2), Enter(3);
  TimeOut(0);
  EXPECT_THAT(Result(), Is("collective-mismatch", {1}));
  EXPECT_THAT(Dumped(), Is("collective-mismatch", {1}));
}

TEST_F(Ranks, AnEvenSplitIsDecidedOnlyByWhatThatLineDidBefore) {
  Enter(0), Enter(1), Enter(2).count = 7, Enter(3).count = 7;
  TimeOut(0);
  EXPECT_THAT(Result(), Is("collective-mismatch", {2, 3}));
  for (int rank : {0, 1}) ranks_[rank].process.collectives.back().count = 9;
  EXPECT_THAT(Result(), Is("collective-mismatch"));
}

TEST_F(Ranks, TheTensorsOfAnAllToAllMayDiffer) {
  for (int rank = 0; rank < 3; ++rank) {
    Collective& entry = Enter(rank);
    entry.name = trace.names.Intern("all_to_all");
    entry.count = rank + 1;
  }
  EXPECT_THAT(Dumped(), Is("missing-rank", {3}));
}

TEST_F(Ranks, GroupsCalledInOppositeOrdersAreAMismatch) {
  Enter(0), Enter(0, kPair, 1100), Enter(1, kPair), Enter(1, kWorld, 1100), Enter(2), Enter(3);
  TimeOut(0, 3 * kSeconds);
  EXPECT_THAT(Result(), Is("collective-mismatch"));
  EXPECT_THAT(Dumped(), Is("collective-mismatch"));
}

TEST_F(Ranks, DumpsFromDifferentMomentsShowNoHang) {
  Enter(0), Enter(1), Enter(2).state = CollectiveState::Completed;
  EXPECT_THAT(Dumped(), Is("unknown"));
}

TEST_F(Ranks, ATimeLimitBlamesTheLateRankEvenIfItCameBeforeTheErrorWasSeen) {
  Enter(1), Enter(2), Enter(3);
  Notice(2, 8 * kSeconds, 702);
  TimeOut(2, 9 * kSeconds);
  EXPECT_THAT(Result(), Is("kernel-timeout", {0}));
  EXPECT_THAT(Result(0), Is("kernel-timeout"));
  Enter(0, kWorld, 7 * kSeconds);
  EXPECT_THAT(Result(), Is("kernel-timeout", {0}));
}

TEST_F(Ranks, AKernelOfItsOwnMayHaveRunTooLong) {
  ranks_[1].Launch(0, 900, 901, 5 * kSeconds, "slow");
  Notice(1, 5 * kSeconds + 10, 702);
  TimeOut(1, 6 * kSeconds);
  EXPECT_THAT(Result(), Is("kernel-timeout", {1}));
  EXPECT_THAT(AllText(Result()), HasSubstr("slow"));
}

TEST_F(Ranks, AFaultComesBeforeTheWaitsThatItCauses) {
  Notice(3, 2500, 700);
  Enter(0), Enter(1), Enter(2);
  TimeOut(0);
  EXPECT_THAT(Result(), Is("device-fault", {3}));
}

}  // namespace
}  // namespace gpurewind::test
