// What a job has without `record`, it has with it; and `record` takes nothing more.
#include <fcntl.h>
#include <pty.h>
#include <sys/wait.h>

#include <csignal>
#include <sstream>

#include "tests/recorder/recorded_job.h"

namespace gpurewind::test {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::Not;

// An interactive bash on a terminal of its own.
class Shell {
 public:
  Shell() : pid_(forkpty(&terminal_, nullptr, nullptr, nullptr)) {
    if (pid_ == 0) {
      execlp("env", "env", "PS1=prompt>", "HISTFILE=", "TERM=dumb", "bash", "--norc", "-i",
             nullptr);
      _exit(127);
    }
    fcntl(terminal_, F_SETFL, O_NONBLOCK);
  }
  ~Shell() {
    close(terminal_);
    waitpid(pid_, nullptr, 0);
  }

  // Types, and waits until the screen shows `answer`.
  ::testing::AssertionResult Answers(std::string_view keys, std::string_view answer) {
    if (write(terminal_, keys.data(), keys.size()) < 0) return ::testing::AssertionFailure();
    const bool shows = Eventually([&] {
      for (char letter = 0; read(terminal_, &letter, 1) == 1;) screen_ += letter;
      return screen_.find(answer) != std::string::npos;
    });
    if (!shows) return ::testing::AssertionFailure() << screen_;
    screen_.erase(0, screen_.find(answer) + answer.size());
    return ::testing::AssertionSuccess();
  }

 private:
  int terminal_ = -1;
  pid_t pid_;
  std::string screen_;
};

using NoHarm = RecordingTest;

TEST_F(NoHarm, JobControlWorksAlsoForAJobThatLeadsItsOwnGroup) {
  Shell shell;
  ASSERT_TRUE(shell.Answers("", "prompt>"));
  for (const char* job : {"sed -u s/^/got-/", "timeout 600 sed -u s/^/got-/"}) {
    std::string line;
    for (const std::string& word : RecordCommand({job}, {"--force"})) line += word + " ";
    ASSERT_TRUE(shell.Answers(line + "\none\n", "got-one"));
    ASSERT_TRUE(shell.Answers("\x1a", "Stopped"));
    ASSERT_TRUE(shell.Answers("echo $((6 * 7))th\n", "42th"));
    ASSERT_TRUE(shell.Answers("fg\ntwo\n", "got-two"));
    ASSERT_TRUE(shell.Answers("\x03", "prompt>"));
    ASSERT_TRUE(shell.Answers("echo code-$?\n", "code-130"));
  }
}

TEST_F(NoHarm, APipeThatTheJobClosesEnds) {
  Words command = RecordCommand({"sh", "-c", "exec 7>&-; exec sleep 600"});
  command.insert(command.begin(),
                 {"bash", "-c", R"("$@" 7>&1 >&2 | { cat; echo ended; })", "bash"});
  const RunningCommand running(command);
  EXPECT_TRUE(Eventually([&] { return running.OutputSoFar() == "ended\n"; }));
}

TEST_F(NoHarm, ASignalToEveryProcessReachesTheJobOnce) {
  RunningCommand running(RecordCommand({"python3", "-c", R"(
import os, signal
wanted = {signal.SIGRTMIN, signal.SIGRTMIN + 1}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
while signal.sigwait(wanted) == signal.SIGRTMIN:
    print("got", flush=True)
)"}));
  ASSERT_TRUE(Eventually([&] { return running.OutputSoFar() == "ready\n"; }));
  // As Slurm does: one after the other, here with the supervisor last.
  const std::string pid = std::to_string(running.pid());
  std::istringstream children(ReadFile("/proc/" + pid + "/task/" + pid + "/children"));
  for (pid_t child = 0; children >> child;) kill(child, SIGRTMIN);
  kill(running.pid(), SIGRTMIN);
  kill(running.pid(), SIGRTMIN + 1);
  EXPECT_EQ(running.Wait().out, "ready\ngot\n");
}

TEST_F(NoHarm, HoldsNoSocketAndKeepsItsFilesPrivate) {
  Words command = ScenarioCommand({"UntilKilled"});
  command.insert(command.begin(), {"sh", "-c", R"(umask 0; exec "$@" < /dev/null)", "sh"});
  const RunningCommand running(command);
  ASSERT_TRUE(Eventually([&] { return TryReadTrace() && !job().operations.empty(); }));
  for (const pid_t pid : {running.pid(), job().pid.value_or(0)}) {
    for (const auto& file : fs::directory_iterator("/proc/" + std::to_string(pid) + "/fd")) {
      std::error_code closed;
      EXPECT_THAT(fs::read_symlink(file, closed).string(), Not(HasSubstr("socket:")));
    }
  }
  const auto is_private = [](const fs::path& path) {
    return (fs::status(path).permissions() & ~fs::perms::owner_all) == fs::perms::none;
  };
  EXPECT_TRUE(is_private(output_));
  for (const fs::path& folder : {output_, rings_}) {
    for (const auto& file : fs::recursive_directory_iterator(folder)) {
      EXPECT_TRUE(is_private(file)) << file;
    }
  }
}

TEST_F(NoHarm, AddsNoContext) { RecordScenario({"ExpectsNoContext"}); }

// Any wait of the recorder's would last an hour.
TEST_F(NoHarm, AddsNoSynchronisation) {
  RunningCommand running(ScenarioCommand({"WorksBehindAnHour"}));
  ASSERT_TRUE(Eventually([&] { return running.OutputSoFar() == "done 0\n"; }));
  EXPECT_EQ(running.Wait().exit_code, 0);
}

}  // namespace
}  // namespace gpurewind::test
