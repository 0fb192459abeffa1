#include "trace/formats/native/pack.h"

#include <csignal>

#include "base/lists/host_evidence.h"
#include "tests/privacy/stored_bytes.h"
#include "tests/recorder/recorded_job.h"
#include "trace/formats/native/native.h"

namespace gpurewind::test {
namespace {

namespace fs = std::filesystem;
using ::testing::Contains;
using ::testing::HasSubstr;

class Pack : public RecordingTest {
 protected:
  static CommandResult Gpurewind(Words words) {
    words.insert(words.begin(), BuildPath("bin/gpurewind"));
    return RunCommand(words);
  }

  Trace Redacted(const Trace& trace) const {
    EXPECT_TRUE(PackRedacted(trace, file_).ok());
    return *ReadNativeBytes(ReadFile(file_), "pack");
  }

  const fs::path file_ = folder_ / "run.pack";
};

TEST_F(Pack, EveryCommandAnswersAsForTheFolder) {
  RecordScenario({"Collectives"});
  ASSERT_EQ(Gpurewind({"pack", output_, "--no-redact", "-o", file_}).exit_code, 0);
  EXPECT_EQ(fs::status(file_).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  for (Words command : {Words{"report", "--json"}, Words{"replay", "--json"},
                        Words{"tune", "--json"}, Words{"export", "--csv=-"}}) {
    command.push_back(output_);
    const CommandResult expected = Gpurewind(command);
    ASSERT_EQ(expected.exit_code, 0) << expected.err;
    command.back() = file_;
    EXPECT_EQ(Gpurewind(command).out, expected.out) << command[0];
  }
}

TEST_F(Pack, TakesAnotherToolsFile) {
  const std::string profile = SourcePath("tests/trace/formats/fixtures/profile.json");
  ASSERT_EQ(Gpurewind({"pack", profile, "--no-redact", "-o", file_}).exit_code, 0);
  EXPECT_EQ(Gpurewind({"report", "--json", file_}).out,
            Gpurewind({"report", "--json", profile}).out);
}

TEST_F(Pack, OverwritesNothingUnlessForcedAndLeavesNothingAfterAFailure) {
  RecordScenario({"Launches", "3"});
  WriteFile(file_, "mine");
  EXPECT_THAT(Gpurewind({"pack", output_, "-o", file_}).err, HasSubstr("--force"));
  EXPECT_EQ(Gpurewind({"pack", folder_ / "absent", "--force", "-o", file_}).exit_code, 1);
  EXPECT_EQ(Gpurewind({"pack", output_, "-o", output_ / "inside"}).exit_code, 2);
  EXPECT_EQ(ReadFile(file_), "mine");
  EXPECT_EQ(Gpurewind({"pack", output_, "--force", "-o", file_}).exit_code, 0);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_.path()), {}), 2);
}

TEST_F(Pack, SaysThatARecordingDidNotEnd) {
  RunningCommand running(ScenarioCommand({"UntilKilled"}));
  ASSERT_TRUE(Eventually([&] { return TryReadTrace() && !job().operations.empty(); }));
  ASSERT_EQ(Gpurewind({"pack", output_, "-o", file_}).exit_code, 0);
  EXPECT_THAT(ReadNativeBytes(ReadFile(file_), "pack")->facts,
              Contains(::testing::Key("still_recording")));

  kill(-running.pid(), SIGKILL);
  running.Wait();
  fs::remove_all(rings_);
  ASSERT_EQ(Gpurewind({"pack", output_, "--force", "-o", file_}).exit_code, 0);
  EXPECT_THAT(Gpurewind({"report", file_}).out, HasSubstr("did not end"));
}

TEST_F(Pack, RedactsTheTracesOwnNameFromItsGaps) {
  RecordScenario({"Launches", "3"});
  WriteFile(output_ / "0123456789ab.session", "far-away\n/absent\n");
  WriteFile(output_ / "0123456789ab.1-1.chunks", "damaged");
  fs::rename(output_, folder_ / "secret.rewind");
  const CommandResult packed = RunCommand({"env", "-C", folder_.path(), BuildPath("bin/gpurewind"),
                                           "pack", "secret.rewind", "--redact", "-o", file_});
  EXPECT_THAT(packed.err, HasSubstr("secret.rewind: the recording on far-away"));
  const std::string bytes = StoredBytes(file_);
  EXPECT_THAT(bytes, HasSubstr("did not end"));
  EXPECT_THAT(Gpurewind({"report", file_}).out, HasSubstr("at byte"));
  for (const char* word : {"secret", "far-away"})
    EXPECT_EQ(bytes.find(word), std::string::npos) << word;
}

TEST_F(Pack, RedactsARealRunAndKeepsItsVerdict) {
  const fs::path script = folder_ / "secret dir/secret_job.py";
  fs::create_directory(script.parent_path());
  WriteFile(script, R"(
import ctypes, os, sys, time
cuda = ctypes.CDLL("libcuda.so.1")
context, memory = ctypes.c_void_p(), ctypes.c_uint64()
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
cuda.cuCtxSetCurrent(context)
cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(1 << 20))
cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(1 << 40))
print("patient secret", file=sys.stderr)
raise MemoryError("secret row " + __file__)
)");
  Words command = RecordCommand({"python3", script, "--token=secret"}, {"--run-id", "secret"});
  command.insert(command.begin(), {BuildPath("bin/gpurewind-standin"), "--"});
  const std::string machine = "LD_PRELOAD=" + BuildPath("tests/libother_machine.so").string();
  ASSERT_EQ(RunCommand(command, {machine, "TEST_HOST=secret.example.org"}).exit_code, 1);
  ASSERT_EQ(Gpurewind({"pack", output_, "--no-redact", "-o", file_}).exit_code, 0);
  EXPECT_THAT(StoredBytes(file_), HasSubstr("secret_job.py"));

  ASSERT_EQ(Gpurewind({"pack", output_, "--force", "-o", file_}).exit_code, 0);
  for (const std::string& word : Words{"secret", "example.org", folder_.path(), rings_}) {
    EXPECT_EQ(StoredBytes(file_).find(word), std::string::npos) << word;
  }
  const auto kind = [](const fs::path& trace) {
    const std::string json = Gpurewind({"report", "--json", trace}).out;
    return json.substr(json.find("\"kind\""), 20);
  };
  EXPECT_EQ(kind(file_), kind(output_));
}

TEST_F(Pack, RedactsEveryKindOfText) {
  Trace trace;
  Names& names = trace.names;
  const auto text = [&](std::string_view words) { return names.Intern(words); };
  const StackId stack = names.InternStack(
      {{text("/home/secret/env/lib/python3.11/site-packages/torch/serialization.py"), text("save"),
        9},
       {text("/home/secret/env/lib/python3.11/site-packages/secret_lib/a.py"), text("f"), 1},
       {text("/opt/secret/lib/python3.11/threading.py"), text("wait"), 2},
       {text("/opt/secret/libsecret.so"), text("g"), 0},
       {text("/opt/lib/libcustom_secret.so"), text("h"), 0},
       {text("/opt/secret/libcublasLt.so.12"), text("i"), 0},
       {text("secret.py"), text("main"), 3}});
  trace.facts["note"] = "from /data/secret sets/secret.bin, by secrethost";
  trace.gaps.push_back({.reason = text("secret.rewind/a.chunks: cut off on 10.1.2.3.")});
  trace.sessions.push_back(
      {.host = text("secrethost.secret.org"),
       .facts = {{host::kCgroupFact, "/slurm/secret"}},
       .readings = {{1, 2, text(host::kCgroupUsage), text("/slurm/secret")},
                    {1, 2, text(host::kShmUsed), text("/dev/shm")},
                    {1, 2, text(host::kDeviceUsed),
                     text("GPU-secret00-0000-0000-0000-000000000000")}},
       .observations = {{1, 0, text(host::kStderrLine), text("[rank1]: KeyError: 'secret'")},
                        {2, 0, text(host::kProcessSeen), text("/secret/python3.11 secret")},
                        {3, 0, text(host::kNeighbour), text("secret_miner")},
                        {4, 0, text("a kind to come"), text("secret")}},
       .thread_samples = {{1, 2, 3, text("secret_job"), text("S"), stack, stack}}});
  trace.processes.push_back(
      {{.host = text("secrethost.secret.org"),
        .command = text("./secret --secret"),
        .session = 0,
        .facts = {{"env.CUDA_VISIBLE_DEVICES", "GPU-secret00-0000-0000-0000-000000000000"}},
        .devices = {{0, text("A100"), text("GPU-secret00-0000-0000-0000-000000000000")}},
        .threads = {{1, text("secret_job")}},
        .trends = {{.time = 1, .name = text("live"), .stack = stack}}},
       {.calls = {{.start = 1, .end = 2, .name = text("cuInit"), .stack = stack}},
        .ranges = {{1, 2, text("load s3://secret/key")},
                   {2, 3, text("forward/attention")},
                   {3, 4, text("load datasets/secret/patients")}},
        .attachments = {{1, 1, text("arguments"), "secret"}}}});

  const Trace packed = Redacted(trace);
  const std::string bytes = StoredBytes(file_);
  for (const char* word : {"secret", "10.1.2.3"}) {
    const size_t at = bytes.find(word);
    EXPECT_EQ(at, std::string::npos) << bytes.substr(at - 20, 50);
  }
  for (const char* word : {"torch/serialization.py", "threading.py", "KeyError", "/dev/shm",
                           "forward/attention", "python3.11", "A100", "libcublasLt.so.12"}) {
    EXPECT_NE(bytes.find(word), std::string::npos) << word;
  }
  // What was equal is still equal.
  const Session& session = packed.sessions.at(0);
  const Process& process = packed.processes.at(0);
  EXPECT_EQ(process.host, session.host);
  EXPECT_EQ(process.devices.at(0).uuid, session.readings.at(2).subject);
  EXPECT_EQ(packed.names[session.readings.at(0).subject], session.facts.at(host::kCgroupFact));
}

}  // namespace
}  // namespace gpurewind::test
