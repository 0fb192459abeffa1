// What the supervisor sees from outside a job, and that the job does not notice.
#include <csignal>

#include "base/lists/host_evidence.h"
#include "tests/recorder/watch/watched_job.h"

namespace gpurewind::test {
namespace {

using namespace ::testing;  // NOLINT(google-build-using-namespace)
using Evidence = WatchedJob;

TEST_F(Evidence, SharedPagesAreCountedOnce) {
  RunningCommand running(RecordCommand(Python(R"(
import os, signal
shared = b"x" * (96 << 20)
for _ in range(2):
    if os.fork() == 0:
        signal.pause()
own = b"y" * (64 << 20)
print(os.getpid(), flush=True)
signal.pause()
)")));
  const pid_t parent = AwaitNumber(running);
  std::map<int32_t, int64_t> latest;
  int64_t sum = 0;
  // Summed resident sizes would give 352 MiB, and three interpreters. The parent has 96, and small
  // changes of a level are not stored.
  EXPECT_TRUE(AwaitTrace([&] {
    for (const Reading& reading : trace_.sessions[0].readings) {
      if (Name(reading.name) == host::kProportionalMemory) latest[reading.pid] = reading.value;
    }
    sum = 0;
    for (const auto& [pid, bytes] : latest) sum += bytes;
    return latest.size() == 3 && latest[parent] >= 90 * kMiB && sum < 190 * kMiB;
  })) << sum;
  EXPECT_GE(sum, 155 * kMiB);
}

TEST_F(Evidence, StandardErrorIsKeptForEachProcessHoweverItIsWritten) {
  const Words python = Python(R"(
import ctypes, os, sys
libc = ctypes.CDLL(None)
stream = ctypes.c_void_p.in_dll(libc, "stderr")
print("not this")
sys.stderr.write("10%\r50%\r100%\r\n\x1b[31mred\x1b[0m\n")
libc.fprintf(stream, b"%s %d\n", b"formatted", 7)
libc.fputs(b"put", stream); libc.fputc(10, stream)
os.writev(2, [b"in ", b"parts\n"])
os.write(2, b"long " * 60 + b"\nunfinished")
)");
  const Words job = {
      "sh",     "-c",      R"(echo dash >&2; bash -c 'echo bash >&2; echo no'; "$@"; true)",
      "sh",     python[0], python[1],
      python[2]};
  const CommandResult plain = RunCommand(job);
  const CommandResult recorded = Record(job);
  EXPECT_EQ(recorded.out, plain.out);
  EXPECT_THAT(recorded.err, StartsWith(plain.err));
  EXPECT_THAT(Stderr(), ElementsAre("dash", "bash", "100%", "red", "formatted 7", "put", "in parts",
                                    SizeIs(300), "unfinished"));
  const std::vector<Observation> lines = Seen(host::kStderrLine);
  EXPECT_EQ(lines[0].pid, this->job().pid);
  EXPECT_NE(lines[1].pid, lines[2].pid);

  Record(job, {"--no-stderr"});
  EXPECT_THAT(Stderr(), IsEmpty());
}

TEST_F(Evidence, TheJobKeepsItsOwnStandardErrorAndNeverWaitsForTheSupervisor) {
  const std::string go = folder_ / "go";
  RunningCommand running(RecordCommand(Python(R"(
import os, time
same = os.path.samestat(os.fstat(2), os.stat(f"/proc/{os.getppid()}/fd/2"))
print(os.getpid() if same else 0, flush=True)
while not os.path.exists(")" + go + R"("): time.sleep(0.01)
for number in range(50_000): os.write(2, b"line %d\n" % number)
print("written", flush=True)
)")));
  ASSERT_NE(AwaitNumber(running), 0);
  kill(running.pid(), SIGSTOP);
  WriteFile(go, "");
  EXPECT_TRUE(Eventually([&] { return running.OutputSoFar().ends_with("written\n"); }));
  kill(running.pid(), SIGCONT);
  EXPECT_EQ(running.Wait().exit_code, 0);
  ReadTrace();
  ASSERT_EQ(Stderr().size(), 200);
  EXPECT_EQ(Stderr().front(), "line 49800");
  EXPECT_EQ(Stderr().back(), "line 49999");
}

TEST_F(Evidence, ADeathIsSeenAlthoughNoParentReapsIt) {
  RunningCommand running(RecordCommand(Python(R"(
import os, signal
if os.fork() == 0:
    print(os.getpid(), flush=True)
signal.pause()
)")));
  const pid_t child = AwaitNumber(running);
  kill(child, SIGKILL);
  EXPECT_TRUE(AwaitTrace([&] {
    return std::ranges::any_of(trace_.processes, [&](const Process& process) {
      return process.pid == child && process.signal == SIGKILL && process.parent == job().pid;
    });
  }));
}

TEST_F(Evidence, NvmlTellsTheJobsMemoryFromANeighbours) {
  Words command = RecordCommand({BuildPath("tests/cuda_job"), "HoldsMemory", "32"});
  command.insert(
      command.begin(),
      {BuildPath("bin/gpurewind-standin"), "--memory", "256MiB", "--", "sh", "-c",
       R"("$0" HoldsMemory 100 & exec >/dev/null; "$@" & wait)", BuildPath("tests/cuda_job")});
  const RunningCommand running(command);
  const pid_t neighbour = AwaitNumber(running);
  ASSERT_TRUE(AwaitTrace([&] { return Peak(host::kDeviceUsed) == 132 * kMiB; }));
  ASSERT_TRUE(AwaitTrace([&] { return Peak(host::kDeviceJobProcess, *job().pid) == 32 * kMiB; }));
  EXPECT_EQ(Peak(host::kDeviceOtherProcess, neighbour), 100 * kMiB);
  EXPECT_EQ(Peak(host::kDeviceTotal), 256 * kMiB);
  EXPECT_EQ(Peak(host::kDeviceUnattributed), 0);
  ASSERT_THAT(Seen(host::kNeighbour), SizeIs(1));
  EXPECT_EQ(Name(Seen(host::kNeighbour)[0].text), "cuda_job");
}

TEST_F(Evidence, AFaultLeavesAnXid) {
  RunningCommand running(ScenarioCommand({"FaultsWhenTold", folder_ / "go"}));
  ASSERT_TRUE(AwaitTrace([&] { return Peak(host::kDeviceTotal) > 0; }));
  WriteFile(folder_ / "go", "");
  running.Wait();
  ReadTrace();
  ASSERT_THAT(Seen(host::kXid), SizeIs(1));
  EXPECT_EQ(Seen(host::kXid)[0].value, 43);
  EXPECT_EQ(Seen(host::kXid)[0].text, job().devices[0].uuid);
}

TEST_F(Evidence, AJobWithoutCudaNeverLoadsNvml) {
  Words command = RecordCommand({"true"});
  command.insert(command.begin(), {BuildPath("bin/gpurewind-standin"), "--"});
  RunCommand(command);
  ReadTrace();
  EXPECT_EQ(Peak(host::kDeviceTotal), -1);
  EXPECT_GT(Peak(host::kHostTotal), 0);
}

}  // namespace
}  // namespace gpurewind::test
