// The job cannot tell that it is supervised, and neither can whoever started it.
#include <fcntl.h>
#include <pty.h>
#include <sys/wait.h>

#include <csignal>
#include <sstream>

#include "tests/recorder/recorded_job.h"

namespace gpurewind::test {
namespace {

namespace fs = std::filesystem;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

// Prints a line for each SIGUSR1, SIGINT and SIGRTMIN, and ends at SIGTERM.
const Words kSignalCounter = {"python3", "-c", R"(
import os, signal
wanted = {signal.SIGUSR1, signal.SIGINT, signal.SIGRTMIN, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
os.write(1, b"ready\n")
while (number := signal.sigwait(wanted)) != signal.SIGTERM:
    os.write(1, f"{signal.Signals(number).name}\n".encode())
)"};

class Supervisor : public RecordingTest {
 protected:
  CommandResult RecordShell(const std::string& script, const Words& flags = {},
                            const Words& environment = {}) {
    return RunCommand(RecordCommand({"sh", "-c", script}, flags), environment);
  }

  // Runs `script`, in which "$@" is `command`.
  static Words InShell(const std::string& script, Words command) {
    command.insert(command.begin(), {"bash", "-c", script, "bash"});
    return command;
  }

  // The same, with a file system of its own at `folder`.
  static Words WithTmpfs(const fs::path& folder, const std::string& size, const std::string& script,
                         const Words& command) {
    Words words = InShell(
        "mount -t tmpfs -o size=" + size + " none " + folder.string() + " && " + script, command);
    words.insert(words.begin(), {"unshare", "-Urm"});
    return words;
  }

  static bool CanMount() {
    return RunCommand({"unshare", "-Urm", "mount", "-t", "tmpfs", "none", "/mnt"}).exit_code == 0;
  }
};

TEST_F(Supervisor, ExitsWithTheJobsCodeAndPrintsTheReportOnStandardError) {
  const CommandResult result = RecordShell("echo out; exit 42");
  EXPECT_EQ(result.exit_code, 42);
  EXPECT_EQ(result.out, "out\n");
  EXPECT_THAT(result.err, HasSubstr("Verdict"));
  ReadTrace();
  EXPECT_EQ(job().exit_code, 42);
  EXPECT_EQ(Name(job().command), "sh -c echo out; exit 42");
  EXPECT_TRUE(fs::is_empty(rings_));
}

TEST_F(Supervisor, DiesByTheJobsSignal) {
  for (const int signal : {SIGSEGV, SIGKILL, SIGTERM}) {
    EXPECT_EQ(
        RecordShell("ulimit -c 0; kill -" + std::to_string(signal) + " $$", {"--force"}).signal,
        signal);
    ReadTrace();
    EXPECT_EQ(job().signal, signal);
  }
}

TEST_F(Supervisor, PassesArgumentsAndInputUnchanged) {
  const Words job = {"sh",      "-c",    R"(printf '<%s>' "$@"; cat)", "sh", "[a,b]", "", "--",
                     "--force", "report"};
  const CommandResult result = RunCommand(InShell(R"(echo input | "$@")", RecordCommand(job)));
  EXPECT_EQ(result.out, "<[a,b]><><--><--force><report>input\n");
  EXPECT_THAT(result.err, Not(HasSubstr("Verdict")));
}

TEST_F(Supervisor, LeavesDescriptorsAndSignalSettingsAsTheyWere) {
  const Words job = {
      "python3", "-Ic",
      "import os; print(sorted(os.listdir('/proc/self/fd')));"
      "print([line for line in open('/proc/self/status') if line[:6] in ('SigBlk', 'SigIgn')])"};
  const std::string script = R"(trap '' HUP CHLD; exec "$@" <&- 7</dev/null)";
  const CommandResult result = RunCommand(InShell(script, RecordCommand(job)));
  EXPECT_EQ(result.exit_code, 0);
  EXPECT_THAT(result.out, HasSubstr("'7'"));
  EXPECT_EQ(result.out, RunCommand(InShell(script, job)).out);
}

TEST_F(Supervisor, KeepsAnExistingPreloadBehindItsOwn) {
  EXPECT_EQ(RecordShell("echo $LD_PRELOAD", {}, {"LD_PRELOAD=libm.so.6"}).out,
            fs::canonical(BuildPath("lib/libgpurewind_preload.so")).string() + ":libm.so.6\n");
}

TEST_F(Supervisor, ExposesAllocationsOnlyWhenAsked) {
  const std::string script = "echo $XLA_PYTHON_CLIENT_ALLOCATOR $TF_GPU_ALLOCATOR";
  const Words unset = {"XLA_PYTHON_CLIENT_ALLOCATOR", "TF_GPU_ALLOCATOR"};
  EXPECT_EQ(RecordShell(script, {}, unset).out, "\n");
  EXPECT_EQ(RecordShell(script, {"--force", "--expose-allocations"}, unset).out,
            "cuda_async cuda_malloc_async\n");
}

TEST_F(Supervisor, DeliversEachSignalOnce) {
  RunningCommand running(RecordCommand(kSignalCounter));
  std::string expected = "ready\n";
  const auto arrived = [&] { return running.OutputSoFar().starts_with(expected); };
  ASSERT_TRUE(Eventually(arrived));
  // Real-time signals queue, so a doubled one cannot hide.
  for (const pid_t target : {running.pid(), -running.pid(), running.pid()}) {
    kill(target, SIGRTMIN);
    expected += "SIGRTMIN\n";
    ASSERT_TRUE(Eventually(arrived));
    kill(running.pid(), SIGUSR1);
    expected += "SIGUSR1\n";
    ASSERT_TRUE(Eventually(arrived)) << running.OutputSoFar();
  }
  kill(running.pid(), SIGTERM);
  const CommandResult result = running.Wait();
  EXPECT_EQ(result.exit_code, 0);
  EXPECT_EQ(result.out, expected);
}

TEST_F(Supervisor, SharesTheTerminalAndDoesNotRepeatItsInterrupt) {
  Words command = RecordCommand(InShell(R"(test -t 0 && test -t 1 && exec "$@")", kSignalCounter));
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  int terminal = -1;
  const pid_t pid = forkpty(&terminal, nullptr, nullptr, nullptr);
  if (pid == 0) _exit(execv(arguments[0], arguments.data()));
  fcntl(terminal, F_SETFL, O_NONBLOCK);
  std::string screen;
  const auto shows = [&](std::string_view text) {
    return Eventually([&] {
      for (char letter = 0; read(terminal, &letter, 1) == 1;) screen += letter;
      return screen.find(text) != std::string::npos;
    });
  };
  EXPECT_TRUE(shows("ready"));
  EXPECT_EQ(write(terminal, "\x03", 1), 1);
  EXPECT_TRUE(shows("SIGINT"));
  kill(pid, SIGTERM);
  EXPECT_TRUE(shows("recorded"));
  EXPECT_EQ(screen.find("SIGINT"), screen.rfind("SIGINT"));
  int status = -1;
  waitpid(pid, &status, 0);
  close(terminal);
  EXPECT_EQ(status, 0);
}

TEST_F(Supervisor, StopsAndContinuesWithTheJob) {
  RunningCommand running(RecordCommand(kSignalCounter));
  ASSERT_TRUE(Eventually([&] { return running.OutputSoFar() == "ready\n"; }));
  kill(-running.pid(), SIGTSTP);
  int status = 0;
  ASSERT_TRUE(Eventually([&] { return waitpid(running.pid(), &status, WUNTRACED | WNOHANG) > 0; }));
  ASSERT_TRUE(WIFSTOPPED(status));
  kill(running.pid(), SIGCONT);
  kill(running.pid(), SIGTERM);
  EXPECT_EQ(running.Wait().exit_code, 0);
}

TEST_F(Supervisor, FollowsDescendantsThatNeverUseCuda) {
  const std::string go = folder_ / "go";
  const std::string wait = "until test -e " + go + "; do sleep 0.05; done; ";
  RunningCommand running(RecordCommand(
      {"sh", "-c",
       "RANK=3 sh -c '" + wait + "kill -KILL $$' & RANK=4 sh -c '" + wait + "exit 7'; wait"}));
  const auto children = [&] {
    std::vector<Process> found;
    for (const Process& process : trace_.processes) {
      if (Name(process.command).starts_with("sh -c until")) found.push_back(process);
    }
    return found;
  };
  ASSERT_TRUE(Eventually([&] { return TryReadTrace() && children().size() == 2; }));
  WriteFile(go, "");
  EXPECT_EQ(running.Wait().exit_code, 0);
  ReadTrace();
  for (const Process& child : children()) {
    EXPECT_EQ(child.parent, job().pid);
    EXPECT_EQ(child.signal, child.rank == 3 ? std::optional(SIGKILL) : std::nullopt);
    EXPECT_EQ(child.exit_code, child.rank == 3 ? std::nullopt : std::optional(7));
  }
}

TEST_F(Supervisor, DoesNotReplaceATraceUnlessForced) {
  RecordShell("exit 3");
  const CommandResult refused = RecordShell("echo ran");
  EXPECT_EQ(refused.exit_code, 1);
  EXPECT_EQ(refused.out, "");
  EXPECT_THAT(refused.err, HasSubstr("--force"));
  ReadTrace();
  EXPECT_EQ(job().exit_code, 3);
}

TEST_F(Supervisor, ExitsLikeAShellIfTheCommandIsMissing) {
  const CommandResult result = RunCommand(RecordCommand({"no-such-command"}));
  EXPECT_EQ(result.exit_code, 127);
  EXPECT_THAT(result.err, HasSubstr("no-such-command"));
  EXPECT_FALSE(fs::exists(output_));
  EXPECT_EQ(RunCommand({BuildPath("bin/gpurewind"), "record", "--"}).exit_code, 2);
}

TEST_F(Supervisor, RunsTheJobEvenIfItCannotRecord) {
  WriteFile(folder_ / "file", "");
  const auto expect_runs = [&] {
    const CommandResult result = RecordShell("echo ran; exit 5");
    EXPECT_EQ(result.exit_code, 5);
    EXPECT_EQ(result.out, "ran\n");
    EXPECT_THAT(result.err, HasSubstr("is not recorded"));
  };
  fs::remove(rings_);
  expect_runs();
  output_ = folder_ / "file/run.rewind";
  expect_runs();
}

TEST_F(Supervisor, WorksFromAFolderWithASpace) {
  const fs::path home = folder_ / "my tools";
  fs::create_directory(home);
  fs::copy(BuildPath("bin/gpurewind"), home);
  fs::copy(BuildPath("lib/libgpurewind_preload.so"), home);
  Words command = ScenarioCommand({"Launches", "3"});
  std::ranges::replace(command, BuildPath("bin/gpurewind").string(), (home / "gpurewind").string());
  EXPECT_THAT(RunCommand(command).err, Not(HasSubstr("ld.so")));
  ReadTrace();
  EXPECT_EQ(job().operations.size(), 3);
}

TEST_F(Supervisor, AFileSizeLimitCostsRecordsAndNotTheJob) {
  const CommandResult result =
      RunCommand(InShell(R"(ulimit -f 16; exec "$@")", ScenarioCommand({"Launches", "10"})));
  EXPECT_EQ(result.exit_code, 0);
  EXPECT_EQ(result.out, "done 0\n");
  ReadTrace();
  EXPECT_THAT(Gaps(), Contains(HasSubstr("LostRecords")));
}

TEST_F(Supervisor, AFullDiskIsReportedAndCostsTheJobNothing) {
  if (!CanMount()) GTEST_SKIP() << "needs user namespaces";
  output_ = folder_ / "disk/run.rewind";
  fs::create_directory(folder_ / "disk");
  const CommandResult result = RunCommand(
      WithTmpfs(folder_ / "disk", "32k", R"("$@")", ScenarioCommand({"Launches", "20000"})));
  EXPECT_EQ(result.exit_code, 0);
  EXPECT_EQ(result.out, "done 0\n");
  EXPECT_THAT(result.err, HasSubstr("No space left"));
}

TEST_F(Supervisor, TakesAQuarterOfSmallSharedMemoryAndReusesRings) {
  if (!CanMount()) GTEST_SKIP() << "needs user namespaces";
  Words command = ScenarioCommand({"ThreadChurn"});
  command.insert(command.end() - 2,
                 {"sh", "-c", R"(od -An -td8 -j8 -N8 "$GPUREWIND_RINGS/budget"; exec "$@")", "sh"});
  const CommandResult result = RunCommand(WithTmpfs(rings_, "16m", R"("$@")", command));
  ASSERT_EQ(result.exit_code, 0) << result.err;
  EXPECT_EQ(std::stol(result.out), 4 * kMiB);
  ReadTrace();
  EXPECT_THAT(Gaps(), IsEmpty());
  EXPECT_THAT(trace_.processes,
              Contains(::testing::Field(&Process::operations, ::testing::SizeIs(300))));
}

class Killed : public RecordingTest, public ::testing::WithParamInterface<bool> {};

TEST_P(Killed, EveryReturnedCallIsThereOnceAndSoIsTheOpenOne) {
  const bool with_supervisor = GetParam();
  RunningCommand running(ScenarioCommand({"UntilKilled"}));
  ASSERT_TRUE(Eventually([&] {
    if (running.OutputSoFar().find("returned 1000\n") == std::string::npos) return false;
    return TryReadTrace() && !CallsNamed("cuStreamSynchronize").empty();
  }));
  const pid_t pid = std::stoi(running.OutputSoFar().substr(4));
  if (with_supervisor) {
    // What follows can then be in the rings only.
    kill(running.pid(), SIGSTOP);
    const size_t logged = running.OutputSoFar().size();
    ASSERT_TRUE(Eventually([&] { return running.OutputSoFar().size() > logged + 5000; }));
  }
  kill(with_supervisor ? -running.pid() : pid, SIGKILL);
  EXPECT_EQ(running.Wait().signal, SIGKILL);
  // The rings are taken in, and removed, once the job has let go of them.
  ASSERT_TRUE(Eventually([&] {
    ReadTrace();
    return fs::is_empty(rings_);
  }));

  const std::string log = running.OutputSoFar();
  const long returned = std::stol(log.substr(log.rfind(' ')));
  std::vector<long> blocks;
  for (const Operation& operation : job().operations) {
    if (Name(operation.name) == "plain" && job().calls[operation.call].end != kNever) {
      blocks.push_back(operation.bytes / 32);
    }
  }
  // One more may have returned without being logged.
  ASSERT_THAT(blocks.size(), ::testing::AnyOf(returned, returned + 1));
  for (size_t i = 0; i < blocks.size(); ++i) ASSERT_EQ(blocks[i], i + 1);
  const std::vector<Call> open = CallsNamed("cuStreamSynchronize");
  ASSERT_EQ(open.size(), 1);
  EXPECT_EQ(open[0].end, kNever);
  EXPECT_THAT(Gaps(), Not(Contains(HasSubstr("LostRecords"))));
  EXPECT_EQ(job().signal, with_supervisor ? std::nullopt : std::optional(SIGKILL));
}

INSTANTIATE_TEST_SUITE_P(Job, Killed, ::testing::Bool(), [](const auto& instance) {
  return instance.param ? "AndSupervisor" : "Alone";
});

}  // namespace
}  // namespace gpurewind::test
