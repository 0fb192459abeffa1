// `--device-times` against the real CUPTI's known faults, as the stand-in plays them.
#include <csignal>
#include <nlohmann/json.hpp>

#include "analysis/advice/replay_advice.h"
#include "base/lists/cupti_facts.h"
#include "recorder/preload/cupti/trust.h"
#include "tests/analysis/verdicts.h"
#include "tests/recorder/recorded_job.h"

namespace gpurewind::test {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

class DeviceTimesTest : public RecordingTest {
 protected:
  CommandResult Run(const Words& standin, Words scenario, Words flags = {},
                    const char* program = "tests/cupti_job") {
    scenario.insert(scenario.begin(), BuildPath(program));
    flags.emplace_back("--force");
    CommandResult result = RunCommand(OnStandin(standin, RecordCommand(scenario, flags)));
    ReadTrace();
    return result;
  }

  static Words OnStandin(Words options, const Words& command) {
    options.insert(options.begin(), BuildPath("bin/gpurewind-standin"));
    options.emplace_back("--");
    options.insert(options.end(), command.begin(), command.end());
    return options;
  }

  int64_t Count(Timing timing) const {
    return std::ranges::count(job().operations, timing, &Operation::timing);
  }

  nlohmann::json DoctorsTrial(const Words& standin) const {
    const CommandResult result =
        RunCommand(OnStandin(standin, {BuildPath("bin/gpurewind"), "doctor", "--run", "--json",
                                       "--python", folder_ / "absent", "--rings", rings_}));
    EXPECT_TRUE(std::filesystem::is_empty(rings_));
    return nlohmann::json::parse(result.out)["checks"].back();
  }
};

TEST_F(DeviceTimesTest, AShortRunIsMeasuredWholeAndNamesItsCupti) {
  ASSERT_EQ(Run({"--cupti-version", "130001"}, {"Steps"}).exit_code, 0);
  EXPECT_EQ(Count(Timing::Measured), 200);
  EXPECT_THAT(Gaps(), IsEmpty());
  EXPECT_EQ(FactOf(job().facts, kCuptiVersionFact), "130001");
  EXPECT_THAT(std::string(FactOf(job().facts, kCuptiPathFact)), HasSubstr("libcupti.so"));
}

TEST_F(DeviceTimesTest, StopsAtItsBudgetAndEstimatesLaterGraphsFromEarlierOnes) {
  ASSERT_EQ(Run({}, {"GraphsPastTheBudget"}).exit_code, 0);
  EXPECT_THAT(Gaps(), ElementsAre(HasSubstr("stopped after 250,000 operations")));
  EXPECT_GE(Count(Timing::Measured), 250'000);
  EXPECT_LT(Count(Timing::Measured), 900'000);
  EXPECT_EQ(job().operations.back().timing, Timing::Estimated);
  EXPECT_EQ(analysis::Diagnose(trace_, analysis::CheckAdvice::kNo).kind,
            analysis::VerdictKind::kHealthy);
}

TEST_F(DeviceTimesTest, TimesThatOutrunTheSupervisorAreDroppedAndNoRecordIsLost) {
  // Up to three threads take CUPTI's buffers, and the ring of each holds the times of 123 graphs.
  const char* script = R"(kill -STOP $PPID; "$0" ManyGraphs 400; kill -CONT $PPID)";
  RunCommand(OnStandin({}, RecordCommand({"sh", "-c", script, BuildPath("tests/cupti_job")},
                                         {"--device-times", "always"})));
  ReadTrace();
  std::set<GapKind> kinds;
  for (const Process& process : trace_.processes) {
    for (const Gap& gap : process.gaps) kinds.insert(gap.kind);
  }
  EXPECT_THAT(kinds, ElementsAre(GapKind::DroppedActivities));
}

TEST_F(DeviceTimesTest, AlwaysGoesOnAndItsBuffersTakeNoDeviceMemory) {
  const CommandResult result =
      Run({"--cupti-fault", "leak"}, {"ManyGraphs", "320"}, {"--device-times", "always"});
  EXPECT_EQ(result.out, "lost 0\n");
  EXPECT_THAT(Gaps(), Not(Contains(HasSubstr("stopped"))));
  EXPECT_EQ(job().operations.back().timing, Timing::Measured);
}

TEST_F(DeviceTimesTest, StopsAtTheFirstSignOfTroubleAndKeepsNoWrongTime) {
  for (const auto& [fault, reason] :
       std::map<std::string, std::string>{{"zero-times:30", "when it gave no times"},
                                          {"wild-time:30", "when it gave a wrong time"},
                                          {"early-times:30", "when it gave a wrong time"},
                                          {"dropped-records:30", "when it dropped records"}}) {
    SCOPED_TRACE(fault);
    ASSERT_EQ(Run({"--cupti-fault", fault}, {"PastTheStop", "50"}).exit_code, 0);
    EXPECT_THAT(Gaps(), Contains(HasSubstr(reason)));
    EXPECT_GE(Count(Timing::Measured), 30);
    EXPECT_GE(Count(Timing::Estimated), 100);
    for (const Operation& operation : job().operations) {
      ASSERT_GE(operation.start, job().IssueTime(operation) - 1'000'000);
      ASSERT_LE(operation.end, job().end.value() + 1'000'000);
    }
    EXPECT_EQ(analysis::Diagnose(trace_, analysis::CheckAdvice::kNo).kind,
              analysis::VerdictKind::kHealthy);
  }
}

TEST_F(DeviceTimesTest, AlwaysCountsAWrongTimeAndGoesOn) {
  Run({"--cupti-fault", "wild-time:30"}, {"Steps"}, {"--device-times", "always"});
  EXPECT_THAT(Gaps(), ElementsAre(HasSubstr("times that cannot be right")));
  EXPECT_EQ(Count(Timing::Estimated), 1);
  EXPECT_EQ(Count(Timing::Measured), 199);
}

TEST_F(DeviceTimesTest, OverlapIsNoTrouble) {
  Run({"--cupti-fault", "overlapping-times"}, {"Steps"});
  EXPECT_THAT(Gaps(), IsEmpty());
  EXPECT_EQ(Count(Timing::Measured), 200);
}

TEST_F(DeviceTimesTest, LeavesTheReleaseThatCrashesAloneAndElseOwnsUpToTheCrash) {
  const Words machine = {"--cupti-version", "130000", "--cupti-fault", "crash-in-flush"};
  EXPECT_EQ(Run(machine, {"Steps"}).exit_code, 0);
  EXPECT_THAT(Gaps(), ElementsAre(HasSubstr("known to crash")));

  const CommandResult crash = Run(machine, {"Steps"}, {"--device-times", "always"});
  EXPECT_EQ(crash.signal, SIGSEGV);
  const analysis::Verdict verdict = analysis::Diagnose(trace_, analysis::CheckAdvice::kNo);
  EXPECT_THAT(verdict.cause.value().text, HasSubstr("CUPTI"));
  EXPECT_THAT(analysis::TextsOf(verdict.advice), ElementsAre(HasSubstr("--device-times off")));
  EXPECT_EQ(Run(machine, {"Steps"}, {"--device-times", "off"}).exit_code, 0);
}

TEST_F(DeviceTimesTest, StopsBeforeAGraphThatIsNotSafe) {
  EXPECT_EQ(Run({"--cupti-version", "23", "--cupti-fault", "hang-with-graphs,break-capture"},
                {"OneGraph"})
                .exit_code,
            0);
  EXPECT_THAT(Gaps(), ElementsAre(HasSubstr("before CUDA 12.6")));
  EXPECT_EQ(Count(Timing::Measured), 2);

  EXPECT_EQ(Run({"--cupti-fault", "hang-with-graphs"}, {"OneGraph"}, {}, "tests/xla_job").exit_code,
            0);
  EXPECT_THAT(Gaps(), ElementsAre(HasSubstr("XLA's first graph")));

  Run({"--cupti-version", "24"}, {"OneGraph"});
  EXPECT_EQ(Count(Timing::Measured), 5);
}

TEST_F(DeviceTimesTest, OwnsUpToAHangInsideCupti) {
  Run({"--cupti-fault", "hang-with-graphs"}, {"OneGraph"}, {"--stall-after", "1", "--stall-kill"});
  if (std::ranges::all_of(trace_.sessions.at(0).thread_samples,
                          [](const ThreadSample& one) { return one.native_stack == 0; })) {
    GTEST_SKIP() << "this machine allows no native stacks";
  }
  const analysis::Verdict verdict = analysis::Diagnose(trace_, analysis::CheckAdvice::kNo);
  EXPECT_THAT(AllText(verdict), HasSubstr("stood still inside CUPTI"));
  EXPECT_THAT(analysis::TextsOf(verdict.advice), ElementsAre(HasSubstr("--device-times off")));
}

TEST_F(DeviceTimesTest, NeitherFlushesNorStopsDuringACapture) {
  EXPECT_EQ(Run({"--cupti-fault", "break-capture,zero-times"}, {"LongCaptures"}).exit_code, 0);
  EXPECT_THAT(Gaps(), ElementsAre(HasSubstr("when it gave no times")));
}

TEST_F(DeviceTimesTest, ACuptiThatCannotBeStoppedDoesNotHoldTheJob) {
  EXPECT_EQ(
      Run({"--cupti-version", "23", "--cupti-fault", "hang-in-disable"}, {"OneGraph"}).exit_code,
      0);
  EXPECT_EQ(analysis::Diagnose(trace_, analysis::CheckAdvice::kNo).kind,
            analysis::VerdictKind::kHealthy);
}

TEST_F(DeviceTimesTest, TheTimesBeforeAFaultSurviveIt) {
  Run({"--cupti-fault", "lose-at-fault"}, {"FaultAmongMany"});
  EXPECT_EQ(Count(Timing::Measured), 20);
  EXPECT_EQ(analysis::Diagnose(trace_, analysis::CheckAdvice::kNo).kind,
            analysis::VerdictKind::kDeviceFault);
}

TEST_F(DeviceTimesTest, CapsTheBuffersAndLeavesAProfilerTheDefaults) {
  EXPECT_EQ(Run({}, {"OwnProfiler"}).out, "limit 8\nlimit 250\npinned 0\n");
  EXPECT_THAT(Gaps(), ElementsAre(HasSubstr("if its profile lacks GPU events")));
}

TEST_F(DeviceTimesTest, AJobEndsWithItsOwnLastThread) {
  const CommandResult result = Run({}, {"MainThreadExits"});
  EXPECT_EQ(result.exit_code, 0);
  EXPECT_EQ(result.out, "last 0\n");
  EXPECT_EQ(Count(Timing::Measured), 200);
}

TEST_F(DeviceTimesTest, DoctorFindsTheFlagsThatWork) {
  const nlohmann::json sound = DoctorsTrial({});
  EXPECT_EQ(sound["name"], "run");
  EXPECT_EQ(sound["state"], "ok") << sound;

  const nlohmann::json crashing = DoctorsTrial({"--cupti-fault", "crash-in-flush"});
  EXPECT_THAT(crashing["found"].get<std::string>(), HasSubstr("crashed"));
  EXPECT_EQ(crashing["remedy"], "record with --device-times=off");

  const nlohmann::json hanging = DoctorsTrial({"--cupti-fault", "hang-with-graphs"});
  EXPECT_THAT(hanging["found"].get<std::string>(), HasSubstr("did not finish"));
  EXPECT_EQ(hanging["remedy"], "record with --device-times=off");

  EXPECT_THAT(DoctorsTrial({"--gpus", "0"})["found"].get<std::string>(),
              HasSubstr("without the recorder"));
}

TEST(CuptiBudget, EndsAtEachOfItsBounds) {
  using recorder::preload::SpentBudget;
  constexpr Time kMinute = 60'000'000'000;
  EXPECT_EQ(SpentBudget({249'999, 9 * kMinute, 50'000, 200'000'000}), nullptr);
  EXPECT_THAT(SpentBudget({.records = 250'000}), HasSubstr("250,000"));
  EXPECT_THAT(SpentBudget({.records = 1, .since_first_record = 10 * kMinute}),
              HasSubstr("ten min"));
  EXPECT_THAT(SpentBudget({.records_flushed = 10, .flush_cpu_time = 200'000'000}),
              HasSubstr("slow"));
}

TEST(RecorderAsCause, AnErrorThatNamesCuptiIsOursOnlyIfWeLoadedIt) {
  for (const bool has_loaded : {true, false}) {
    Recording recording;
    JobBuilder job(recording.trace, 1);
    job.AddCall(CallKind::Other, 0, 1);
    job.process.pid = 7;
    job.process.is_job = true;
    job.process.exit_code = 1;
    job.process.end = JobBuilder::At(2000);
    if (has_loaded) job.process.facts[kCuptiVersionFact] = "22";
    recording.Raise(1000, 7, "ImportError: undefined symbol: cuptiActivityEnableDriverApi");
    const analysis::Verdict verdict = recording.Judge({job.process});
    EXPECT_EQ(verdict.kind, analysis::VerdictKind::kHostError);
    EXPECT_EQ(AllText(verdict).find("--device-times off") != std::string::npos, has_loaded);
  }
}

}  // namespace
}  // namespace gpurewind::test
