// What a recording stores of a job's secrets, and of the logs that the job keeps to itself.
#include <csignal>
#include <nlohmann/json.hpp>

#include "recorder/supervisor/watch/private_lines.h"
#include "tests/privacy/stored_bytes.h"
#include "tests/recorder/recorded_job.h"

namespace gpurewind::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Privacy : public RecordingTest {
 protected:
  Words Script(const std::string& script, const Words& arguments = {},
               const Words& flags = {}) const {
    WriteFile(folder_ / "job.sh", script);
    Words job = {"bash", "job.sh"};
    job.insert(job.end(), arguments.begin(), arguments.end());
    Words command = RecordCommand(job, flags);
    command.insert(command.begin(),
                   {"env", "-C", folder_.path(), BuildPath("bin/gpurewind-standin"), "--"});
    return command;
  }

  static CommandResult Gpurewind(Words words) {
    words.insert(words.begin(), BuildPath("bin/gpurewind"));
    const CommandResult result = RunCommand(words);
    EXPECT_EQ(result.exit_code, 0) << result.err;
    return result;
  }

  nlohmann::json Verdict() const {
    return nlohmann::json::parse(Gpurewind({"report", "--json", output_}).out)["verdict"];
  }

  static void ExpectNothingPlanted(const std::string& bytes) {
    const size_t at = bytes.find("PLANTED");
    EXPECT_EQ(at, std::string::npos) << bytes.substr(at - std::min<size_t>(at, 60), 100);
  }
};

TEST_F(Privacy, ATokenInTheArgumentsReachesNoOutput) {
  const CommandResult run =
      RunCommand(Script("sleep 0.6; exit 1", {"--hf_token", "hf_PLANTED", "--password",
                                              "a PLANTED b", "--tokenizer", "gpt2"}));
  EXPECT_THAT(run.err, HasSubstr("--hf_token ***"));
  EXPECT_THAT(StoredBytes(output_), HasSubstr("--password *** --tokenizer gpt2"));
  Gpurewind({"report", output_, "--html", folder_ / "r.html"});
  Gpurewind({"export", output_, "-o", folder_ / "r.pftrace"});
  ExpectNothingPlanted(run.err + StoredBytes(output_) + ReadFile(folder_ / "r.html") +
                       ReadFile(folder_ / "r.pftrace"));
}

TEST_F(Privacy, StandardErrorIsMaskedHoweverItIsWritten) {
  WriteFile(folder_ / "fetched", "PLANTED-by-script");
  RunCommand(Script(R"(
printf 'api_k' >&2; printf 'ey=PLAN' >&2; printf 'TED split\n' >&2
printf '\033[1mpassword\033[0m=PLANTED coloured\n' >&2
printf '%0990d%s\n' 0 "$GIVEN_TOKEN" >&2
printf -- '-----BEGIN PRIVATE KEY-----\nPLANTED\n-----END PRIVATE KEY-----\n' >&2
export FETCHED_SECRET=$(cat fetched)
(set -x; HF_TOKEN=PLANTED true)
sh -c 'echo "error: $FETCHED_SECRET and $GIVEN_TOKEN are not known" >&2; exit 1'
)"),
             {"GIVEN_TOKEN=PLANTED-by-caller"});
  const std::string bytes = StoredBytes(output_);
  ExpectNothingPlanted(bytes);
  for (const char* kept : {"api_key=*** split", "password=*** coloured", "+ HF_TOKEN=***"}) {
    EXPECT_THAT(bytes, HasSubstr(kept));
  }
  EXPECT_EQ(Verdict()["figures"]["error"], "error: *** and *** are not known");
}

TEST_F(Privacy, RingsThatAreTakenInLaterAreMaskedToo) {
  RunningCommand running(Script(R"(
echo ready; until [ -e go ]; do sleep 0.01; done
export LATE_TOKEN=PLANTED-late NCCL_ALGO=ring,password=PLANTED
python3 -c 'import ctypes; ctypes.CDLL("libcuda.so.1").cuInit(0)' "$LATE_TOKEN" --api-key PLANTED last
echo done; sleep 600
)"));
  ASSERT_TRUE(Eventually([&] { return running.OutputSoFar() == "ready\n" && TryReadTrace(); }));
  kill(running.pid(), SIGSTOP);
  WriteFile(folder_ / "go", "");
  ASSERT_TRUE(Eventually([&] { return running.OutputSoFar().ends_with("done\n"); }));
  kill(-running.pid(), SIGKILL);
  running.Wait();
  Gpurewind({"report", output_});
  const std::string bytes = StoredBytes(output_);
  EXPECT_THAT(bytes, HasSubstr("*** --api-key *** last"));
  ExpectNothingPlanted(bytes);
}

TEST_F(Privacy, AnotherToolsFileIsMaskedAsItIsRead) {
  WriteFile(folder_ / "t.json", R"({"traceEvents":[
{"ph":"X","cat":"kernel","name":"k","pid":0,"tid":7,"ts":20,"dur":9,"args":{"device":0,"stream":7}},
{"ph":"X","cat":"user_annotation","name":"fetch token=PLANTED","pid":1,"tid":1,"ts":5,"dur":20}]})");
  Gpurewind({"export", folder_ / "t.json", "-o", folder_ / "t.pftrace"});
  EXPECT_THAT(ReadFile(folder_ / "t.pftrace"), HasSubstr("fetch token=***"));
  ExpectNothingPlanted(ReadFile(folder_ / "t.pftrace"));
}

TEST_F(Privacy, APrivateLogNeverReachesTheDisk) {
  RunCommand(Script(R"(
sh -c 'echo "logged in as $0" >&2; echo "error: $0 is known already" >&2' "$LOGIN" 2> login.log
{ set -x; : "$LOGIN"; set +x; } 2> /dev/null
sh -c 'echo "error: no $0" >&2; exit 1' "$LOGIN" 2> /dev/null
sh -c 'echo "through a pipe" >&2' 2>&1 | cat
sh -c 'echo "with the output" >&2' 2>&1
sh -c 'sleep 0.7; echo "error: no such data set" >&2; exit 1'
)"),
             {"LOGIN=PLANTED"});
  const std::string bytes = StoredBytes(output_);
  for (const char* hidden : {"in as PLANTED", "PLANTED is", ": PLANTED", "no PLANTED"}) {
    EXPECT_EQ(bytes.find(hidden), std::string::npos) << hidden;
  }
  EXPECT_THAT(bytes, HasSubstr("through a pipe"));
  EXPECT_THAT(bytes, HasSubstr("with the output"));
  EXPECT_EQ(Verdict()["figures"]["error"], "error: no such data set");
}

TEST_F(Privacy, TheErrorInAPrivateLogIsStillTheCause) {
  const std::pair<const char*, const char*> jobs[] = {
      {R"(python3 -c 'import os, sys; print(os.environ["LOGIN"], file=sys.stderr); {}["column"]')",
       "KeyError: 'column'"},
      {R"(sh -c 'echo $LOGIN >&2; echo "fatal: no data" >&2; echo $LOGIN >&2; exit 2')",
       "fatal: no data"}};
  for (const auto& [job, error] : jobs) {
    std::filesystem::remove_all(output_);
    RunCommand(Script(std::string(job) + " 2> job.log; exit $?"), {"LOGIN=PLANTED"});
    EXPECT_EQ(Verdict()["figures"]["error"], error);
    ExpectNothingPlanted(StoredBytes(output_));
  }
}

TEST_F(Privacy, AJobWhoseWholeOutputIsDiscardedKeepsItsError) {
  Words command = Script(R"(echo $LOGIN >&2; echo "error: no data" >&2; exit 1)");
  command.insert(command.begin(), {"sh", "-c", R"(exec "$@" 2> /dev/null)", "sh"});
  RunCommand(command, {"LOGIN=PLANTED"});
  EXPECT_EQ(Verdict()["figures"]["error"], "error: no data");
  ExpectNothingPlanted(StoredBytes(output_));
}

Words KeptOf(const Words& log, bool has_failed) {
  std::deque<recorder::StderrLine> lines;
  for (const std::string& text : log) {
    lines.push_back({std::ssize(lines) * 1'000'000'000, text, recorder::Destination::kOwnFile});
  }
  Words kept;
  for (const recorder::StderrLine& line : recorder::WithoutPrivateLines(lines, has_failed))
    kept.push_back(line.text);
  return kept;
}

TEST(PrivateLines, ATracebackStaysWithASignOfWhatFollowedIt) {
  const Words log = {"row 1",
                     "row 2",
                     "[rank1]: Exception in thread loader:",
                     "[rank1]: Traceback (most recent call last):",
                     "[rank1]:   File \"a.py\", line 1, in f",
                     "[rank1]: OSError: gone",
                     "  row 3",
                     "error: gave up",
                     "row 4"};
  EXPECT_THAT(KeptOf(log, false), ElementsAre(recorder::kLinesLeftOut, log[2], log[3], log[4],
                                              log[5], recorder::kLinesLeftOut));
  EXPECT_THAT(KeptOf(log, true),
              ElementsAre(recorder::kLinesLeftOut, log[2], log[3], log[4], log[5],
                          recorder::kLinesLeftOut, log[7], recorder::kLinesLeftOut));
}

TEST(PrivateLines, ACrashStays) {
  const Words log = {
      "[rank0]:[E ProcessGroupNCCL.cpp:632] Watchdog caught collective operation timeout",
      "row 1",
      "terminate called after throwing an instance of 'c10::Error'",
      "  what():  no",
      "Fatal Python error: Aborted",
      "Current thread 0x1 (most recent call first):",
      "  File \"a.py\", line 1 in f",
      "row 2"};
  EXPECT_THAT(KeptOf(log, true), ElementsAre(log[0], recorder::kLinesLeftOut, log[2], log[3],
                                             log[4], log[5], log[6], recorder::kLinesLeftOut));
}

TEST(PrivateLines, AnErrorLongBeforeTheEndGoes) {
  EXPECT_THAT(KeptOf({"error: bad row", "row 1", "row 2", "+ echo failed"}, true),
              ElementsAre(recorder::kLinesLeftOut));
}

}  // namespace
}  // namespace gpurewind::test
