// Several `record` commands and one folder; and a folder whose file system does not answer.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <csignal>
#include <deque>
#include <nlohmann/json.hpp>
#include <set>
#include <thread>

#include "recorder/supervisor/launch.h"
#include "schema/rings/ring_layout.h"
#include "tests/recorder/recorded_job.h"
#include "trace/derived/clocks.h"

namespace gpurewind::test {
namespace {

namespace fs = std::filesystem;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::Pair;

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Words SlurmTask(int task, int tasks, const std::string& job = "71", int step = 0,
                int requeues = 0) {
  return {"SLURM_JOB_ID=" + job, "SLURM_STEP_ID=" + std::to_string(step),
          "SLURM_PROCID=" + std::to_string(task), "SLURM_STEP_NUM_TASKS=" + std::to_string(tasks),
          "SLURM_RESTART_COUNT=" + std::to_string(requeues)};
}

Words TorchrunTask(int rank, const std::string& agent) {
  return {"RANK=" + std::to_string(rank), "WORLD_SIZE=2", "TORCHELASTIC_RUN_ID=none",
          "TORCHELASTIC_RESTART_COUNT=0",
          "TORCHELASTIC_ERROR_FILE=/" + agent + "/attempt_0/0/error"};
}

Words OtherMachine(const Words& settings) {
  return settings + Words{"LD_PRELOAD=" + BuildPath("tests/libother_machine.so").string()};
}

class Nodes : public RecordingTest {
 protected:
  CommandResult Shell(const std::string& script, const Words& environment,
                      const Words& flags = {}) {
    return RunCommand(RecordCommand({"sh", "-c", script}, flags), environment);
  }

  // Starts all at once, and gives their standard errors together.
  std::string Srun(int tasks, const std::string& job, const Words& flags = {}, int exit_code = 0) {
    std::deque<RunningCommand> running;
    for (int task = 0; task < tasks; ++task) {
      running.emplace_back(RecordCommand({"sh", "-c", "exit " + std::to_string(exit_code)}, flags),
                           SlurmTask(task, tasks, job));
    }
    std::string errors;
    for (RunningCommand& command : running) {
      const CommandResult result = command.Wait();
      EXPECT_EQ(result.exit_code, exit_code) << result.err;
      errors += result.err;
    }
    return errors;
  }

  // By attempt and rank.
  std::map<std::pair<int, int>, int> ExitCodes() {
    ReadTrace();
    std::map<std::pair<int, int>, int> codes;
    for (const Process& process : trace_.processes) {
      const std::pair place(process.attempt, process.rank.value_or(-1));
      EXPECT_TRUE(codes.emplace(place, process.exit_code.value_or(-1)).second);
    }
    return codes;
  }

  nlohmann::json Report() const {
    return nlohmann::json::parse(
        RunCommand({BuildPath("bin/gpurewind"), "report", "--json", output_}).out);
  }

  void RunTwoRanks(const Words& flags, Time skew) {
    const Words command = ScenarioCommand({"OneRank", folder_ / "id"}, flags);
    RunningCommand first(command, OtherMachine({"RANK=0", "WORLD_SIZE=2", "TEST_HOST=alpha"}));
    RunningCommand second(command, OtherMachine({"RANK=1", "WORLD_SIZE=2", "TEST_HOST=beta",
                                                 "TEST_CLOCK_AHEAD=" + std::to_string(skew)}));
    ASSERT_EQ(first.Wait().exit_code, 0);
    ASSERT_EQ(second.Wait().exit_code, 0);
    ReadTrace();
  }
};

TEST_F(Nodes, TasksThatStartAtOnceShareOneTraceOfFewFiles) {
  Srun(16, "71");
  EXPECT_EQ(ExitCodes().size(), 16);
  EXPECT_EQ(trace_.processes.back().rank, 15);
  EXPECT_THAT(Gaps(), Not(Contains(HasSubstr("MissingNode"))));
  EXPECT_LE(std::distance(fs::directory_iterator(output_), {}), 17);
  EXPECT_TRUE(fs::is_empty(rings_));
}

TEST_F(Nodes, ForceOnEveryTaskReplacesTheOldRunAndNotEachOther) {
  Srun(3, "71", {}, 0);
  for (const char* job : {"72", "72"}) {
    Srun(12, job, {"--force"});
    EXPECT_EQ(ExitCodes().size(), 12);
    EXPECT_EQ(trace_.sessions.size(), 12);
  }
}

TEST_F(Nodes, AnotherJobIsRefusedEvenWhileTheFirstRuns) {
  RunningCommand first(RecordCommand({"sh", "-c", "echo up; exec sleep 600"}), SlurmTask(0, 2));
  ASSERT_TRUE(Eventually([&] { return TryReadTrace(); }));
  for (const Words& flags : {Words{}, Words{"--force"}}) {
    const CommandResult other = Shell("echo ran", SlurmTask(1, 2, "72"), flags);
    EXPECT_EQ(other.exit_code, 1);
    EXPECT_EQ(other.out, "");
  }
  EXPECT_EQ(Shell("echo ran", SlurmTask(1, 2)).out, "ran\n");
}

TEST_F(Nodes, ARequeueAndALaterStepAreAttempts) {
  for (const int task : {0, 1}) Shell("exit 3", SlurmTask(task, 2));
  for (const int task : {1, 0}) Shell("exit 4", SlurmTask(task, 2, "71", 0, 1), {"--force"});
  for (const int task : {0, 1}) Shell("exit 0", SlurmTask(task, 2, "71", 1, 1));
  EXPECT_THAT(ExitCodes(),
              ElementsAre(Pair(Pair(0, 0), 3), Pair(Pair(0, 1), 3), Pair(Pair(1, 0), 4),
                          Pair(Pair(1, 1), 4), Pair(Pair(2, 0), 0), Pair(Pair(2, 1), 0)));
}

TEST_F(Nodes, TorchrunsUncountedRestartJoinsAndItsNextRunDoesNot) {
  for (const int rank : {0, 1}) Shell("exit 3", TorchrunTask(rank, "one"));
  for (const int rank : {0, 1}) Shell("exit 0", TorchrunTask(rank, "one"));
  EXPECT_THAT(Shell("true", TorchrunTask(0, "two")).err, HasSubstr("--force"));
  EXPECT_THAT(ExitCodes(), ElementsAre(Pair(Pair(0, 0), 3), Pair(Pair(0, 1), 3),
                                       Pair(Pair(1, 0), 0), Pair(Pair(1, 1), 0)));
}

TEST_F(Nodes, ARunIdJoinsRestartsThatNoLauncherTellsOf) {
  Shell("exit 3", {}, {"--run-id", "a"});
  Shell("exit 0", {}, {"--run-id", "a"});
  const nlohmann::json verdict = Report()["verdict"];
  EXPECT_EQ(verdict["attempt"], 0);
  EXPECT_THAT(verdict["summary"].get<std::string>(), HasSubstr("code 3"));
  EXPECT_EQ(verdict["other_attempts"][0]["kind"], "healthy");
  EXPECT_THAT(Shell("true", {}, {"--run-id", "b"}).err, HasSubstr("--force"));
  EXPECT_THAT(ExitCodes(), ElementsAre(Pair(Pair(0, -1), 3), Pair(Pair(1, -1), 0)));
}

TEST_F(Nodes, OneReportIsPrintedForAllTasks) {
  const std::string go = folder_ / "go";
  std::deque<RunningCommand> running;
  for (int task = 0; task < 4; ++task) {
    running.emplace_back(
        RecordCommand(
            {"sh", "-c", "echo up; until test -e " + go + "; do sleep 0.02; done; exit 3"}),
        SlurmTask(task, 4));
  }
  ASSERT_TRUE(Eventually([&] { return TryReadTrace() && trace_.sessions.size() == 4; }));
  WriteFile(go, "");
  int reports = 0;
  for (RunningCommand& task : running)
    reports += task.Wait().err.find("Verdict") != std::string::npos;
  EXPECT_EQ(reports, 1);
}

TEST_F(Nodes, AReportThatHangsDoesNotKeepTheExitStatus) {
  // The report waits for its turn at these rings.
  const fs::path held = folder_ / "gpurewind-held";
  fs::create_directory(held);
  WriteFile(held / schema::kBudgetFile, "");
  WriteFile(folder_ / "held.session", "host\n" + held.string() + '\n');
  const int turn = open(held.c_str(), O_RDONLY | O_CLOEXEC);
  ASSERT_EQ(flock(turn, LOCK_EX), 0);
  const CommandResult result =
      RunCommand(RecordCommand({"sh", "-c", "until cp $0 $1; do sleep 0.1; done; exit 3",
                                folder_ / "held.session", output_ / ""}));
  close(turn);
  EXPECT_EQ(result.exit_code, 3);
  EXPECT_THAT(result.err, HasSubstr("run gpurewind report"));
}

TEST_F(Nodes, FilesThatOnlyShareASuffixWithATracesAreNeverRemoved) {
  for (const char* name : {"model.pt.partial", "data.chunks.partial", "data.chunks",
                           "data.0-100.chunks", "login.session"}) {
    fs::create_directory(output_);
    WriteFile(output_ / name, "mine");
    for (const Words& flags : {Words{}, Words{"--force"}}) {
      EXPECT_THAT(Shell("true", {}, flags).err, HasSubstr("is not a trace")) << name;
      EXPECT_EQ(ReadFile(output_ / name), "mine");
    }
    fs::remove_all(output_);
  }
  Shell("true", {});
  const fs::path own = output_ / "0123456789ab.7-1.part00000002.chunks.partial";
  WriteFile(own, "");
  EXPECT_EQ(Shell("true", {}, {"--force"}).exit_code, 0);
  EXPECT_FALSE(fs::exists(own));
}

TEST_F(Nodes, ATaskThatCannotStartLeavesItsPeersRecordsAlone) {
  Shell("exit 0", SlurmTask(0, 2));
  EXPECT_EQ(RunCommand(RecordCommand({"no-such-command"}), SlurmTask(1, 2)).exit_code, 127);
  EXPECT_THAT(ExitCodes(), ElementsAre(Pair(Pair(0, 0), 0), Pair(Pair(0, 1), 127)));
}

TEST_F(Nodes, AMissingNodeIsAGapAndNoCulprit) {
  for (const int task : {0, 1, 4}) Shell("exit 1", SlurmTask(task, 6));
  ReadTrace();
  EXPECT_THAT(Gaps(), Contains("MissingNode: nothing was recorded of ranks 2, 3, 5 of 6"));
  for (const int rank : {2, 3, 5}) {
    EXPECT_THAT(Report()["verdict"]["ranks"].get<std::set<int>>(), Not(Contains(rank)));
  }
}

TEST_F(Nodes, AWrongWallClockIsFoundFromCollectivesToWithinTheErrorShown) {
  constexpr Time kSkew = 7'000'000'000;
  for (const Words& flags : {Words{"--force"}, Words{"--force", "--no-device-times"}}) {
    fs::remove(folder_ / "id");
    fs::remove_all(output_);
    RunTwoRanks(flags, kSkew);
    const nlohmann::json beta = Report()["nodes"][1];
    ASSERT_EQ(beta["host"], "beta");
    const Time error = beta["clock_error_ns"];
    // Each machine's wall clock is read once, which a busy machine may delay.
    EXPECT_NEAR(beta["clock_shift_ns"].get<Time>(), -kSkew, error + 100'000'000);
    EXPECT_LT(error, kSkew / 10);

    // In truth both ranks read one monotonic clock, and no all-reduce ended before both had called.
    const Process& one = trace_.processes.at(0);
    const Process& other = trace_.processes.at(1);
    ASSERT_EQ(one.collectives.size(), 40);
    for (size_t step = 1; step < 40; ++step) {
      EXPECT_LE(one.collectives[step - 1].time, other.collectives[step].time + error);
      EXPECT_LE(other.collectives[step - 1].time, one.collectives[step].time + error);
    }
    EXPECT_EQ(ClockErrorBetween(trace_, one, other), error);
  }
  EXPECT_THAT(RunCommand({BuildPath("bin/gpurewind"), "report", output_}).out,
              HasSubstr("error at most"));
}

TEST_F(Nodes, ClocksThatNoCollectiveTiesHaveAnUnknownError) {
  Shell("true", OtherMachine(SlurmTask(0, 2) + Words{"TEST_HOST=alpha"}));
  Shell("true", OtherMachine(SlurmTask(1, 2) + Words{"TEST_HOST=beta"}));
  EXPECT_TRUE(Report()["nodes"][1]["clock_error_ns"].is_null());
}

class Orphans : public Nodes {
 protected:
  void KillAfterLaunches() {
    RunningCommand running(ScenarioCommand({"UntilKilled"}));
    ASSERT_TRUE(Eventually(
        [&] { return running.OutputSoFar().find("returned 9\n") != std::string::npos; }));
    // Taking the rings in needs the session file, which a slow start may not have made yet.
    ASSERT_TRUE(Eventually([&] { return TryReadTrace(); }));
    kill(-running.pid(), SIGKILL);
    running.Wait();
    ASSERT_FALSE(fs::is_empty(rings_));
  }

  bool NextRunEmptiesRings() const {
    return Eventually([&] {
      RunCommand({BuildPath("bin/gpurewind"), "record", "--force", "-o", folder_ / "next",
                  "--rings", rings_, "--", "true"});
      return fs::is_empty(rings_);
    });
  }
};

TEST_F(Orphans, TheNextRunMovesThemIntoTheirTrace) {
  KillAfterLaunches();
  ASSERT_TRUE(NextRunEmptiesRings());
  ReadTrace();
  EXPECT_GE(job().operations.size(), 10);
  EXPECT_THAT(trace_.warnings, IsEmpty());
}

TEST_F(Orphans, TheNextRunRemovesThemIfTheirTraceIsGoneAndADayHasPassed) {
  KillAfterLaunches();
  fs::remove_all(output_);
  for (const fs::path& left : fs::directory_iterator(rings_)) {
    fs::last_write_time(left, fs::file_time_type::clock::now() - std::chrono::hours(25));
  }
  EXPECT_TRUE(NextRunEmptiesRings());
}

TEST_F(Orphans, TheyWaitForATraceThatWasRenamed) {
  KillAfterLaunches();
  fs::rename(output_, folder_ / "crash");
  ASSERT_EQ(Shell("true", {}).exit_code, 0);
  EXPECT_FALSE(fs::is_empty(rings_));
  EXPECT_THAT(RunCommand({BuildPath("bin/gpurewind"), "report", folder_ / "crash"}).err,
              Not(HasSubstr("did not end")));
}

TEST_F(Orphans, ACopyReadsThemAndLeavesThemToTheOriginal) {
  KillAfterLaunches();
  fs::copy(output_, folder_ / "copy");
  const CommandResult copy = RunCommand({BuildPath("bin/gpurewind"), "report", folder_ / "copy"});
  EXPECT_EQ(copy.exit_code, 0);
  EXPECT_THAT(copy.err, Not(HasSubstr("did not end")));
  EXPECT_FALSE(fs::is_empty(rings_));
  ReadTrace();
  EXPECT_GE(job().operations.size(), 10);
  EXPECT_THAT(Gaps(), Not(Contains(HasSubstr("did not end"))));
}

TEST_F(Orphans, AStoppedSupervisorsRingsAreNone) {
  RunningCommand running(RecordCommand({"sh", "-c", "echo up; exec sleep 600"}));
  ASSERT_TRUE(Eventually([&] { return TryReadTrace(); }));
  kill(running.pid(), SIGSTOP);
  fs::remove_all(output_);
  Shell("true", {});
  EXPECT_EQ(std::distance(fs::directory_iterator(rings_), {}), 1);
}

class FrozenDisk : public Nodes {
 protected:
  void Freeze() const { ASSERT_EQ(mkfifo(flag_.c_str(), 0600), 0); }
  void Thaw() const {
    const int fifo = open(flag_.c_str(), O_RDWR);
    fs::remove(flag_);
    close(fifo);
  }

  const std::string flag_ = output_.string() + ".frozen";
  const Words machine_ =
      OtherMachine({"TEST_FROZEN_FOLDER=" + output_.string(), "GO=" + (folder_ / "go").string()});
};

TEST_F(FrozenDisk, TheJobStartsAndItsRecordsArriveAfterTheThaw) {
  Freeze();
  WriteFile(folder_ / "go", "");
  RunningCommand running(ScenarioCommand({"LaunchesWhenTold", "500"}), machine_);
  ASSERT_TRUE(Eventually([&] { return running.OutputSoFar() == "ready 0\ndone 0\n"; }));
  EXPECT_FALSE(fs::exists(output_));
  Thaw();
  EXPECT_EQ(running.Wait().exit_code, 3);
  ReadTrace();
  EXPECT_EQ(job().operations.size(), 500);
}

TEST_F(FrozenDisk, SignalsAndTheExitGetThroughAndTheRecordsWait) {
  RunningCommand running(ScenarioCommand({"UntilKilled"}), machine_);
  ASSERT_TRUE(Eventually([&] { return TryReadTrace() && !job().operations.empty(); }));
  Freeze();
  const size_t logged = running.OutputSoFar().size();
  ASSERT_TRUE(Eventually([&] { return running.OutputSoFar().size() > logged + 20000; }));
  kill(running.pid(), SIGTERM);
  const CommandResult result = running.Wait();
  EXPECT_EQ(result.signal, SIGTERM);
  EXPECT_THAT(result.err, HasSubstr("does not answer"));
  Thaw();
  ReadTrace();
  EXPECT_EQ(job().signal, SIGTERM);
  EXPECT_GE(job().operations.size(), std::stoul(result.out.substr(result.out.rfind(' '))));
  EXPECT_TRUE(fs::is_empty(rings_));
}

TEST_F(FrozenDisk, IsNotTakenForAStallOfTheJob) {
  RunningCommand running(ScenarioCommand({"UntilKilled"}, {"--stall-after", "1", "--stall-kill"}),
                         machine_);
  ASSERT_TRUE(
      Eventually([&] { return TryReadTrace() && !CallsNamed("cuStreamSynchronize").empty(); }));
  Freeze();
  std::this_thread::sleep_for(std::chrono::seconds(4));
  Thaw();
  kill(running.pid(), SIGUSR1);
  const CommandResult result = running.Wait();
  EXPECT_EQ(result.signal, SIGUSR1);
  EXPECT_THAT(result.err, Not(HasSubstr("nothing has moved")));
}

recorder::Launch LaunchOf(const Words& command,
                          const std::map<std::string, std::string>& variables) {
  return recorder::DescribeLaunch(command, "", "host", [&](const char* name) {
    return variables.contains(name) ? variables.at(name).c_str() : nullptr;
  });
}

TEST(Launch, CountsTheTasksThatShareANode) {
  for (const auto& [node, tasks] : {std::pair("0", 8), {"1", 8}, {"2", 4}, {"3", 2}}) {
    EXPECT_EQ(LaunchOf({"python"}, {{"SLURM_JOB_ID", "1"},
                                    {"SLURM_STEP_TASKS_PER_NODE", "8(x2),4,2"},
                                    {"SLURM_NODEID", node}})
                  .tasks_here,
              tasks);
  }
  EXPECT_EQ(LaunchOf({"python"}, {{"OMPI_COMM_WORLD_LOCAL_SIZE", "4"}}).tasks_here, 4);
  EXPECT_EQ(LaunchOf({"python"}, {{"SLURM_JOB_ID", "1"}}).tasks_here, 1);
}

TEST(Launch, ATorchrunUnderSrunIsNoRank) {
  const std::map<std::string, std::string> srun = {
      {"SLURM_JOB_ID", "1"}, {"SLURM_PROCID", "1"}, {"SLURM_STEP_NUM_TASKS", "2"}};
  EXPECT_EQ(LaunchOf({"python", "train.py"}, srun).rank, 1);
  EXPECT_EQ(LaunchOf({"/env/bin/torchrun", "train.py"}, srun).rank, -1);
  EXPECT_EQ(LaunchOf({"bash", "-c", "torchrun --nproc_per_node=8 train.py"}, srun).rank, -1);
}

}  // namespace
}  // namespace gpurewind::test
