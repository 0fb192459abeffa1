// No command costs the user a trace, or leaves half of an output.
#include <sys/wait.h>

#include <csignal>

#include "recorder/supervisor/budgets.h"
#include "schema/chunks/whole_output.h"
#include "schema/retention/disk_limit.h"
#include "tests/recorder/recorded_job.h"

namespace gpurewind::test {
namespace {

namespace fs = std::filesystem;
using namespace ::testing;  // NOLINT(google-build-using-namespace)

constexpr char kProfile[] = R"({"traceEvents":[{"ph":"X","cat":"kernel","name":"k","pid":0,"tid":7,
"ts":20,"dur":9,"args":{"device":0,"stream":7,"correlation":1}}]})";

CommandResult Gpurewind(Words words) {
  words.insert(words.begin(), BuildPath("bin/gpurewind"));
  return RunCommand(words, {"DISPLAY", "WAYLAND_DISPLAY"});
}

class Outputs : public RecordingTest {
 protected:
  std::map<std::string, std::string> Contents() const {
    std::map<std::string, std::string> files;
    for (const auto& entry : fs::recursive_directory_iterator(folder_ / "")) {
      files[entry.path()] = entry.is_regular_file() ? ReadFile(entry) : "";
    }
    return files;
  }

  // It ends with code 3 once `go_` exists.
  std::unique_ptr<RunningCommand> StartWaitingJob() {
    auto running = std::make_unique<RunningCommand>(ScenarioCommand({"LaunchesWhenTold", "7"}),
                                                    Words{"GO=" + go_});
    EXPECT_TRUE(Eventually([&] { return !running->OutputSoFar().empty() && TryReadTrace(); }));
    return running;
  }

  const std::string go_ = folder_ / "go";
};

TEST_F(Outputs, NoneReplacesATraceOfAnyKind) {
  RecordScenario({"Launches", "3"});
  const std::string profile = folder_ / "rank0.json";
  const std::string pack = folder_ / "sent.png";
  WriteFile(profile, kProfile);
  ASSERT_EQ(Gpurewind({"pack", output_, "-o", pack}).exit_code, 0);
  const auto before = Contents();
  for (const std::string& target :
       {profile, pack, fs::directory_iterator(output_)->path().string()}) {
    for (const Words& command : {Words{"view", profile, "--screenshot", target},
                                 {"report", output_, "--html", target},
                                 {"export", output_, "-o", target},
                                 {"replay", output_, "-o", target},
                                 {"pack", output_, "-o", target}}) {
      EXPECT_NE(Gpurewind(command).exit_code, 0) << command[0] << ' ' << target;
    }
  }
  EXPECT_TRUE(Contents() == before);
}

TEST_F(Outputs, NorDoesTheDemo) {
  output_ = folder_ / "crash.rewind";
  RecordScenario({"Launches", "3"});
  const auto before = Contents();
  Gpurewind({"demo", folder_ / ""});
  EXPECT_THAT(Contents(), IsSupersetOf(before));
}

TEST_F(Outputs, TheOldOneStaysIfTheNewCannotBeWrittenWhole) {
  RecordScenario({"Launches", "20000"});
  const std::string place = folder_ / "old";
  for (const Words& command : {Words{"replay", output_, "--force", "-o"},
                               {"export", output_, "-o"},
                               {"pack", output_, "--force", "-o"},
                               {"report", output_, "--html"}}) {
    Words whole = command;
    whole.push_back(place + command[0]);
    ASSERT_EQ(Gpurewind(whole).exit_code, 0);
    EXPECT_EQ(fs::status(whole.back()).permissions() & ~fs::perms::owner_all, fs::perms::none);
    const auto before = Contents();
    // A limit on the size of files plays the full disk.
    whole.insert(whole.begin(), {"sh", "-c", R"(trap '' XFSZ; ulimit -f 2; exec "$@")", "sh",
                                 BuildPath("bin/gpurewind")});
    EXPECT_EQ(RunCommand(whole).exit_code, 1) << command[0];
    EXPECT_TRUE(Contents() == before) << command[0];
  }
}

TEST_F(Outputs, OneThatIsInterruptedLeavesNothing) {
  const auto write_until = [&](int signal) {
    if (fork() == 0) {
      std::ignore = schema::WriteWholeFile(folder_ / "out", [&](File& file) {
        raise(signal);
        return file.Write("whole");
      });
      _exit(0);
    }
    wait(nullptr);
  };
  write_until(SIGTERM);
  EXPECT_THAT(Contents(), IsEmpty());
  // What SIGKILL leaves goes with the next output.
  write_until(SIGKILL);
  write_until(SIGWINCH);
  EXPECT_THAT(Contents(), ElementsAre(Pair(folder_ / "out", "whole")));
}

TEST_F(Outputs, AFileThatShrinksWhileItIsReadIsNamed) {
  const fs::path file = folder_ / "profile.json";
  WriteFile(file, std::string(kMiB, ' '));
  const auto read_past_new_end = [&] {
    const Result<MappedFile> mapped = MappedFile::Open(file);
    fs::resize_file(file, 0);
    _exit(mapped->bytes().back());
  };
  EXPECT_EXIT(read_past_new_end(), ExitedWithCode(1),
              "profile.json: changed while it was being read");
}

TEST_F(Outputs, ARecordingReplacesTheOldOneOnlyOnceItsJobHasStarted) {
  RecordScenario({"Launches", "3"});
  const auto before = Contents();
  EXPECT_EQ(RunCommand(RecordCommand({"pyhton", "train.py"}, {"--force"})).exit_code, 127);
  EXPECT_TRUE(Contents() == before);
  RecordScenario({"Launches", "5"}, {"--force"});
  EXPECT_THAT(trace_.processes, ElementsAre(Field(&Process::operations, SizeIs(5))));
}

TEST_F(Outputs, ARecordingFollowsItsFolderWhenThatIsRenamed) {
  const auto first = StartWaitingJob();
  const fs::path renamed = folder_ / "old.rewind";
  fs::rename(output_, renamed);
  RecordScenario({"Launches", "3"});
  WriteFile(go_, "");
  EXPECT_THAT(first->Wait().err,
              AllOf(HasSubstr("code 3"), HasSubstr("recorded " + renamed.string())));
  for (const auto& [trace, launches] : {std::pair(output_, 3), std::pair(renamed, 7)}) {
    output_ = trace;
    ReadTrace();
    EXPECT_THAT(trace_.processes, ElementsAre(Field(&Process::operations, SizeIs(launches))));
    EXPECT_THAT(Gaps(), IsEmpty());
  }
}

TEST_F(Outputs, UnrelatedJobsThatShareOneEachGetTheirOwnReport) {
  const auto first = StartWaitingJob();
  const pid_t first_pid = *job().pid;
  const std::string second = RunCommand(RecordCommand({"sh", "-c", "exit 2"})).err;
  EXPECT_THAT(second, HasSubstr("code 2"));
  WriteFile(go_, "");
  EXPECT_THAT(first->Wait().err, AllOf(HasSubstr("code 3"), Not(HasSubstr("code 2"))));
  EXPECT_THAT(Gpurewind({"report", output_}).out,
              ContainsRegex("code 2.*The others\n +1: .*code 3"));
  EXPECT_THAT(Gpurewind({"report", output_, "--job", std::to_string(first_pid)}).out,
              AllOf(HasSubstr("code 3"), Not(HasSubstr("code 2"))));
}

TEST_F(Outputs, RingsAndDiskTakeASmallShare) {
  constexpr int64_t kLimit = 500 * kMiB;
  EXPECT_EQ(*recorder::RingBudget(rings_, kLimit, 1), 10 * kMiB);
  EXPECT_EQ(*recorder::RingBudget(rings_, kLimit, 2), 5 * kMiB);
  const auto room = static_cast<double>(fs::space(folder_ / "").available);
  EXPECT_NEAR(static_cast<double>(recorder::DiskBudget(folder_ / "", INT64_MAX)), room / 10,
              room / 100);
  EXPECT_EQ(recorder::DiskBudget(folder_ / "", schema::kMinMaxDisk), schema::kMinMaxDisk);
}

}  // namespace
}  // namespace gpurewind::test
