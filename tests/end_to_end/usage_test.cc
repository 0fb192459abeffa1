// How the command line treats people: help, completion and typing mistakes.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <regex>
#include <sstream>

#include "tests/end_to_end/product.h"

namespace gpurewind {
namespace {

using test::CommandResult;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;
using Words = std::vector<std::string>;

Words Split(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

// What bash offers for the last of `words`.
Words Complete(const std::string& words) {
  const std::string script =
      Gpurewind({"completion", "bash"}).out + "COMP_WORDS=(gpurewind " + words + R"sh()
      COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
      _gpurewind
      echo "${COMPREPLY[@]}")sh";
  const CommandResult bash = test::RunCommand({"bash", "-c", script});
  EXPECT_EQ(bash.err, "");
  return Split(bash.out);
}

Words Commands() {
  Words commands = Complete("''");
  std::erase_if(commands, [](const std::string& word) { return word.starts_with("-"); });
  return commands;
}

TEST(Usage, PrintsItsVersion) {
  EXPECT_THAT(Gpurewind({"--version"}).out,
              testing::MatchesRegex("gpurewind [0-9]+\\.[0-9]+\\.[0-9]+\n"));
}

TEST(Usage, EveryCommandHasExamplesWhoseFlagsExist) {
  ASSERT_THAT(Commands(), IsSupersetOf({"record", "report", "replay", "tune", "view", "export"}));
  const std::string overview = Gpurewind({"--help"}).out;
  for (const std::string& command : Commands()) {
    EXPECT_THAT(overview, HasSubstr("  gpurewind " + command));
    const CommandResult help = Gpurewind({command, "--help"});
    EXPECT_EQ(help.exit_code, 0);
    const size_t start = help.out.find("EXAMPLES:\n  # ");
    ASSERT_NE(start, std::string::npos) << command;
    const Words flags = Complete(command + " -");
    const std::string own_words =
        std::regex_replace(help.out.substr(start), std::regex(" -- .*"), "");
    for (const std::string& word : Split(own_words)) {
      if (word.starts_with("-")) {
        EXPECT_THAT(flags, testing::Contains(word)) << command;
      }
    }
  }
}

TEST(Usage, NoFlagOfTheFirstReleaseHasGone) {
  const std::string selection = " --rank --last";
  const std::string limits =
      " --max-inflight --max-inflight-bytes --max-inflight-collectives --max-inflight-steps"
      " --sync-every";
  const std::string machine = " --capacity --host-capacity --driver-queue --reuse";
  const std::pair<std::string, std::string> released[] = {
      {"record",
       "-o --output --force --run-id --expose-allocations --no-device-times --no-progress-markers "
       "--no-call-sites --capture --max-capture --max-disk --rings --stall-after --stall-kill "
       "--no-stderr --cgroup --pace-deadline" +
           limits},
      {"report", "--json --html -o --output" + selection},
      {"view",
       "--screenshot --size --scale --theme --search --max-inflight --allocator --capacity" +
           selection},
      {"replay",
       "--allocator --engine --kernels --sync-each --deadline --rendezvous --nccl-library "
       "--reissue-cudnn --free-memory --cudnn-library -o --output --force --json" +
           selection + limits + machine},
      {"tune", "--json" + selection + machine},
      {"export", "-o --output --csv" + selection},
      {"pack", "-o --output --redact --force" + selection},
      {"doctor", "-o --output --rings --python --json"},
      {"demo", "--help"},
      {"completion", "--help"}};
  for (const auto& [command, flags] : released) {
    EXPECT_THAT(Complete(command + " -"), IsSupersetOf(Split(flags))) << command;
  }
}

TEST(Usage, AValueThatMeansNothingIsWrongUsage) {
  for (const Words& words : std::vector<Words>{
           {"record", "--pace-deadline", "nan", "--", "true"},
           {"record", "-o", "-", "--", "true"},
           {"replay", "t", "-o", "-"},
           {"pack", "t", "-o", "-"},
           {"tune", "t", "--capacity", ""},
           {"replay", "t", "--engine", "gpu", "--deadline", "nan"},
           {"replay", "t", "--engine", "gpu", "--reissue-cudnn", "--free-memory", "lots"}}) {
    EXPECT_EQ(Gpurewind(words).exit_code, 2) << testing::PrintToString(words);
  }
}

TEST(Usage, EveryLengthOfTimeTakesTheSameUnits) {
  const test::ScratchFolder folder;
  for (const char* time : {"90", "500ms", "30s", "2m", "2min", "1.5h", "1d"}) {
    const CommandResult recorded =
        Gpurewind({"record", "--force", "-o", folder / "run", "--stall-after", time,
                   "--pace-deadline", time, "--", "true"});
    EXPECT_EQ(recorded.exit_code, 0) << recorded.err;
    // The usage is right; what it lacks is a trace, and perhaps a GPU.
    const CommandResult replayed = Gpurewind(
        {"replay", folder / "absent", "--engine", "gpu", "--last", time, "--deadline", time});
    EXPECT_EQ(replayed.exit_code, 1) << replayed.err;
  }
}

TEST(Usage, BashCompletesCommandsFlagsAndChoices) {
  EXPECT_THAT(Complete("rep"), ElementsAre("report", "replay"));
  EXPECT_THAT(Complete("tune t --cap"), ElementsAre("--capacity"));
  EXPECT_THAT(Complete("tune t --reuse c"), ElementsAre("completion"));
  EXPECT_THAT(Complete("completion z"), ElementsAre("zsh"));
  // These are left to the shell, which offers files.
  EXPECT_THAT(Complete("report ru"), ElementsAre());
  EXPECT_THAT(Complete("record -- python --for"), ElementsAre());
}

TEST(Usage, AMistakeGetsTheNearestValidWordInOneLine) {
  const std::pair<std::string, std::string> cases[] = {
      {"reprot t", "did you mean report?"},
      {"--verison", "did you mean --version?"},
      {"replay t --max-inflite 8", "did you mean --max-inflight?"},
      {"replay t --capacty=8G", "did you mean --capacity?"},
      {"report -json t", "did you mean --json?"},
      {"replay t --engine smi", "did you mean sim?"},
      {"tune t --reuse=strem", "did you mean stream?"},
      {"replay t --allocator troch", "did you mean torch?"},
      {"replay t --allocator torch:expandible_segments:True", "did you mean expandable_segments?"},
      {"record --froce -- true", "did you mean --force?"},
      {"record -o t python train.py", "put -- before the job's command"},
      {"replay t --engine gpu --kernel recorded", "did you mean --kernels?"},
      {"replay t --engine gpu --kernels recoded", "did you mean recorded?"},
      {"view t --theme drak", "did you mean dark?"},
      {"completion fihs", "did you mean fish?"},
      {"completion tcsh", "bash"}};
  for (const auto& [typed, answer] : cases) {
    const CommandResult result = Gpurewind(Split(typed));
    EXPECT_EQ(result.exit_code, 2) << typed;
    EXPECT_THAT(result.err, HasSubstr(answer)) << typed;
    EXPECT_THAT(result.err, testing::MatchesRegex("gpurewind: [^\n]*\n")) << typed;
  }
}

TEST(Usage, ProgressIsShownOnATerminalAndNowhereElse) {
  // Reading lasts for as long as another command has the turn at the trace's abandoned rings.
  constexpr char kScript[] = R"py(
import fcntl, os, pathlib, pty, subprocess, sys, time
trace, rings = pathlib.Path(sys.argv[2], "run.rewind"), pathlib.Path(sys.argv[2], "gpurewind-a")
def start(stderr):
    trace.mkdir(exist_ok=True), rings.mkdir(exist_ok=True), (rings / "budget").touch()
    (trace / "a.session").write_text(f"host\n{rings}\n")
    turn = os.open(rings, os.O_RDONLY)
    fcntl.flock(turn, fcntl.LOCK_EX)
    return turn, subprocess.Popen([sys.argv[1], "report", trace], stderr=stderr)
turn, piped = start(subprocess.PIPE)
time.sleep(1)
os.close(turn)
assert b"reading the trace" not in piped.communicate()[1]
screen, terminal = pty.openpty()
turn, watched = start(terminal)
os.close(terminal)
seen = b""
while b"reading the trace: " not in seen: seen += os.read(screen, 100)
os.close(turn)
watched.wait()
)py";
  const test::ScratchFolder folder;
  const CommandResult result =
      test::RunCommand({"python3", "-c", kScript, test::BuildPath("bin/gpurewind"), folder.path()});
  EXPECT_EQ(result.exit_code, 0) << result.err;
}

TEST(Usage, SizesAreReadAsPeopleTypeThem) {
  const test::ScratchFolder folder;
  const std::string trace = folder / "run.rewind";
  GpurewindOnStandin(
      {"record", "-o", trace, "--", test::BuildPath("samples/run_ahead"), "--steps", "10"});
  const CommandResult in_bytes = Gpurewind({"replay", trace, "--capacity", "8589934592"});
  ASSERT_EQ(in_bytes.exit_code, 0) << in_bytes.err;
  EXPECT_THAT(in_bytes.out, HasSubstr("oom"));
  for (Words size : std::vector<Words>{{"8G"}, {"8GiB"}, {"8 gb"}, {"8", "gb"}, {"8192m"}}) {
    size.insert(size.begin(), {"replay", "--capacity"});
    size.push_back(trace);
    EXPECT_EQ(Gpurewind(size).out, in_bytes.out) << size[2];
  }
  EXPECT_EQ(Gpurewind({"replay", trace, "--capacity=8", "gb"}).out, in_bytes.out);
  EXPECT_EQ(Gpurewind({"replay", trace, "--max-inflight-bytes", "1G,2", "GiB"}).exit_code, 0);
}

}  // namespace
}  // namespace gpurewind
