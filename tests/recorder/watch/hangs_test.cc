// Jobs that hang, and jobs that only look as if they did.
#include <csignal>

#include "base/lists/host_evidence.h"
#include "tests/recorder/watch/watched_job.h"

namespace gpurewind::test {
namespace {

using namespace ::testing;  // NOLINT(google-build-using-namespace)
using Hangs = WatchedJob;

constexpr char kCrossedLocks[] = R"(import os, threading
first, second, both = threading.Lock(), threading.Lock(), threading.Barrier(2)
def take(one, other):
    with one:
        both.wait()
        other.acquire()
def load():
    take(second, first)
print(os.getpid(), flush=True)
threading.Thread(target=load, name="loader").start()
take(first, second)
)";

TEST_F(Hangs, AreReportedWhileTheyLastAndNothingIsKilled) {
  const std::string log = folder_ / "log";
  Words command = RecordCommand(Python(kCrossedLocks), {"--stall-after", "0.5"});
  command.insert(command.begin(), {"sh", "-c", R"(exec "$@" 2>"$0")", log});
  RunningCommand running(command);
  const pid_t pid = AwaitNumber(running);
  ASSERT_TRUE(Eventually([&] { return ReadFile(log).find("left running") != std::string::npos; }));
  EXPECT_THAT(ReadFile(log), AllOf(HasSubstr("Verdict: host-hang"), HasSubstr("job.py:6 in take")));
  EXPECT_THAT(ReadFile(fmt::format("/proc/{}/status", pid)),
              AllOf(HasSubstr("State:\tS"), HasSubstr("TracerPid:\t0")));

  const CommandResult live = RunCommand({BuildPath("bin/gpurewind"), "report", output_});
  EXPECT_EQ(live.exit_code, 0);
  EXPECT_THAT(live.out, HasSubstr("The job hangs"));
  EXPECT_THAT(live.out,
              ContainsRegex("Stacks at the last stall.*thread 'loader'.*job.py:8 in load"));
  ReadTrace();
  EXPECT_THAT(Said(), AllOf(HasSubstr("waits for a lock"), HasSubstr("job.py:11 in <module>"),
                            ContainsRegex("thread 'loader'.*job.py:8 in load"),
                            HasSubstr("PyThread_acquire_lock"), HasSubstr("was the same in")));

  // As a scheduler would at the time limit.
  kill(running.pid(), SIGTERM);
  EXPECT_EQ(running.Wait().signal, SIGTERM);
  ReadTrace();
  EXPECT_EQ(verdict().kind, analysis::VerdictKind::kHostHang);
  EXPECT_THAT(trace_.processes, SizeIs(1));
}

TEST_F(Hangs, ADrainedDeviceAndANativeStackShowADeadlockOnTheHost) {
  const CommandResult result =
      RunCommand(ScenarioCommand({"Deadlock"}, {"--stall-after", "1", "--stall-kill"}));
  EXPECT_EQ(result.signal, SIGTERM);
  ReadTrace();
  EXPECT_THAT(Said(), AllOf(StartsWith("host-hang"), ContainsRegex("cause:[^\n]*LockTwice"),
                            HasSubstr("all queued work had finished")));
}

TEST_F(Hangs, AKernelThatNeverEndsIsNotTheHostsFault) {
  RunCommand(ScenarioCommand({"Hang"}, {"--stall-after", "1", "--stall-kill"}));
  ReadTrace();
  EXPECT_THAT(Said(), AllOf(StartsWith("unknown"), HasSubstr("The job hung:"),
                            HasSubstr("cuStreamSynchronize had not returned")));
}

TEST_F(Hangs, TheCauseIsNotTheShellThatWaitsAndACleanExitHidesNothing) {
  const Words python = Python("import os\nos.read(os.pipe()[0], 1)\n");
  const CommandResult result = RecordUntilStall(
      {"sh", "-c", R"(trap 'exit 0' TERM; "$@"; true)", "sh", python[0], python[1], python[2]});
  EXPECT_THAT(result.err, HasSubstr("Verdict: host-hang"));
  EXPECT_THAT(Said(), ContainsRegex("cause:[^\n]*job.py:2"));
}

TEST_F(Hangs, AWorkerThatDiedIsTheCauseOfTheWaitForIt) {
  RecordUntilStall(Python(R"(import multiprocessing, time
def work(queue):
    time.sleep(0.7)
    queue.put({}["shard"])
context = multiprocessing.get_context("fork")
queue = context.Queue()
context.Process(target=work, args=(queue,)).start()
queue.get()
)"));
  EXPECT_THAT(Said(), AllOf(StartsWith("host-error"), HasSubstr("cause: KeyError: 'shard'"),
                            HasSubstr("job.py:4 in work"), HasSubstr("then the job hung")));
}

TEST_F(Hangs, RanksThatMayOnlyBeWaitingAreNotAccused) {
  const auto accused = [&](const std::string& ending) {
    Record(Python(R"(import fcntl, os, subprocess, sys, threading
if "RANK" not in os.environ:
    def start(rank):
        return subprocess.Popen([sys.executable, "-IS", __file__], stdout=subprocess.PIPE,
                                env={**os.environ, "RANK": rank, "WORLD_SIZE": "3"})
    holder = start("1")
    holder.stdout.readline()
    others = [start("0"), start("2")]
    holder.wait()
    sys.exit()
file = open(__file__)
)" + ending + "\nprint(flush=True)\nthreading.Event().wait()"),
           {"--stall-after", "2", "--stall-kill"});
    EXPECT_THAT(Said(), AllOf(StartsWith("host-hang"), HasSubstr("files, pipes or TCP")));
    return verdict().ranks;
  };
  EXPECT_THAT(accused("fcntl.flock(file, fcntl.LOCK_EX)"), ElementsAre(1));
  EXPECT_THAT(accused(""), IsEmpty());
}

TEST_F(Hangs, QuietWorkIsNoStall) {
  const CommandResult result = Record(Python(R"(import os, time
def during(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end: yield
for _ in during(3): sum(range(1000))
with open(os.devnull, "wb", buffering=0) as file:
    for _ in during(3): file.write(bytes(4096)); time.sleep(0.1)
)"),
                                      {"--stall-after", "2", "--stall-kill"});
  EXPECT_EQ(result.exit_code, 0);
  EXPECT_THAT(Seen(host::kStall), IsEmpty());
}

// Runs a server on loopback, outside the job. It prints its port, and then runs `serve`.
Words Server(const std::string& serve) {
  return {"python3", "-ISc", R"(import socket, time
server = socket.create_server(("127.0.0.1", 0), backlog=256)
print(server.getsockname()[1], flush=True)
)" + serve};
}

TEST_F(Hangs, NorIsADownloadOrAnUpload) {
  const RunningCommand server(Server(R"(
peer = server.accept()[0]
for _ in range(80): peer.sendall(bytes(8192)); time.sleep(0.05)
peer.shutdown(socket.SHUT_WR)
while peer.recv(65536): pass
)"));
  Words job = Python(R"(import socket, sys, time
peer = socket.create_connection(("127.0.0.1", sys.argv[1]))
while peer.recv(65536): pass
for _ in range(80): peer.sendall(bytes(8192)); time.sleep(0.05)
)");
  job.push_back(std::to_string(AwaitNumber(server)));
  EXPECT_EQ(Record(job, {"--stall-after", "2", "--stall-kill"}).exit_code, 0);
  EXPECT_THAT(Seen(host::kStall), IsEmpty());
}

TEST_F(Hangs, HeartbeatsOnManyConnectionsHideNone) {
  // Together they come to 40 kB a second, ten times what counts as work.
  const RunningCommand server(Server(R"(
peers = [server.accept()[0] for _ in range(200)]
while True:
    for peer in peers: peer.sendall(bytes(40))
    time.sleep(0.2)
)"));
  Words job = Python(R"(import socket, sys, time
peers = [socket.create_connection(("127.0.0.1", sys.argv[1])) for _ in range(200)]
time.sleep(45)
)");
  job.push_back(std::to_string(AwaitNumber(server)));
  EXPECT_EQ(RecordUntilStall(job).signal, SIGTERM);
  EXPECT_EQ(verdict().kind, analysis::VerdictKind::kHostHang);
}

TEST_F(Hangs, NorDoesTheLauncherOfALaterNode) {
  const CommandResult result = RecordUntilStall(Python(R"(import os, subprocess, time
rank = subprocess.Popen(["sleep", "45"], env={**os.environ, "RANK": "8", "LOCAL_RANK": "0"})
while rank.poll() is None: print("watching", flush=True); time.sleep(0.1)
)"));
  EXPECT_EQ(result.signal, SIGTERM);
  EXPECT_EQ(verdict().kind, analysis::VerdictKind::kHostHang);
}

TEST_F(Hangs, NorDoesALauncherWhoseTaskHasTheNumberOfItsRank) {
  Words job = Python(R"(import os, subprocess, time
rank = subprocess.Popen(["sleep", "45"], env={**os.environ, "RANK": "0", "LOCAL_RANK": "0"})
while rank.poll() is None: print("watching", flush=True); time.sleep(0.1)
)");
  job.insert(job.begin(), {"env", "SLURM_PROCID=0"});
  EXPECT_EQ(RecordUntilStall(job).signal, SIGTERM);
  EXPECT_EQ(verdict().kind, analysis::VerdictKind::kHostHang);
}

TEST_F(Hangs, OfSilencedTracebacksAboutSharedMemoryOnlyPyTorchsCount) {
  const auto kind_after = [&](const std::string& complaint) {
    Words job = Python(R"(import os, sys, time, traceback
os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
try:
    raise RuntimeError(sys.argv[1])
except RuntimeError:
    traceback.print_exc()
time.sleep(45)
)");
    job.push_back(complaint + ": No space left on device");
    RecordUntilStall(job);
    return analysis::NameOf(verdict().kind);
  };
  EXPECT_EQ(kind_after("cp: error writing '/dev/shm/data'"), "host-hang");
  EXPECT_EQ(kind_after("unable to write to file </torch_1_2_0>"), "shm-full");
}

TEST_F(Hangs, ABusyCpuBesideAnIdleDeviceIsReportedAndNeitherBlamedNorKilled) {
  Words command = RecordCommand(Python(R"(import ctypes, itertools
cuda, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(handle), 0), cuda.cuCtxSetCurrent(handle)
cuda.cuMemAlloc_v2(ctypes.byref(handle), 1024)
any(itertools.repeat(0))
)"),
                                {"--stall-after", "1", "--stall-kill"});
  const std::string log = folder_ / "log";
  command.insert(command.begin(), {"sh", "-c", R"(exec "$@" 2>"$0")", log,
                                   BuildPath("bin/gpurewind-standin"), "--"});
  WriteFile(log, "");
  RunningCommand running(command);
  ASSERT_TRUE(Eventually([&] { return ReadFile(log).find("left running") != std::string::npos; }));
  EXPECT_THAT(ReadFile(log), AllOf(HasSubstr("Verdict: unknown"), HasSubstr("a CPU was busy")));
  kill(running.pid(), SIGTERM);
  running.Wait();
  ReadTrace();
  EXPECT_THAT(Said(), AllOf(StartsWith("killed"), HasSubstr("job.py:5")));
}

TEST_F(Hangs, WithoutItsHelpersTheSupervisorSaysWhatIsMissing) {
  const std::filesystem::path home = folder_ / "bare";
  std::filesystem::create_directory(home);
  std::filesystem::copy(BuildPath("bin/gpurewind"), home);
  std::filesystem::copy(BuildPath("lib/libgpurewind_preload.so"), home);
  Words command = RecordCommand({"/bin/sleep", "1000"}, {"--stall-after", "0.3", "--stall-kill"});
  command[0] = home / "gpurewind";
  EXPECT_THAT(
      RunCommand(command, {"PATH=/nonexistent"}).err,
      AllOf(HasSubstr("Verdict: host-hang"), HasSubstr("gpurewind-stacks is not installed")));
}

}  // namespace
}  // namespace gpurewind::test
