// Jobs that are quiet by design, which the watch must neither disturb nor call hung.
#include <csignal>

#include "base/lists/host_evidence.h"
#include "recorder/job_messages.h"
#include "recorder/supervisor/watch/launch_queues.h"
#include "tests/recorder/watch/watched_job.h"

namespace gpurewind::test {
namespace {

using namespace ::testing;  // NOLINT(google-build-using-namespace)

class QuietJobs : public WatchedJob {
 protected:
  // Lets the job be until the watch has noted that kind of quiet, and then cancels it.
  void CancelOnceSeen(const Words& job, const char* name) {
    RunningCommand running(RecordCommand(job, {"--stall-after", "1", "--stall-kill"}));
    ASSERT_TRUE(AwaitTrace([&] { return !Seen(name).empty() || !Seen(host::kStall).empty(); }));
    kill(running.pid(), SIGTERM);
    running.Wait();
    ReadTrace();
    EXPECT_THAT(Seen(host::kStall), IsEmpty());
    EXPECT_THAT(Seen(host::kStallKill), IsEmpty());
  }
};

// Unlike Python's own calls, those of ctypes are not tried again after EINTR.
TEST_F(QuietJobs, TakingStacksInterruptsNoSystemCall) {
  const Words job = Python(R"(import ctypes, os, select, signal, socket, struct, threading
libc = ctypes.CDLL(None, use_errno=True)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
ours, theirs = socket.socketpair()
ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 600, 0))
poller = select.epoll()
poller.register(ours, select.EPOLLIN)
room, answers = ctypes.create_string_buffer(64), []
calls = [lambda: libc.epoll_wait(poller.fileno(), room, 1, -1),
         lambda: libc.recv(ours.fileno(), room, 1, socket.MSG_PEEK)]
threads = [threading.Thread(target=lambda call=call: answers.append(call())) for call in calls]
for thread in threads: thread.start()
print(os.getpid(), flush=True)
mask = struct.pack("Q", 1 << signal.SIGUSR1 - 1) + bytes(120)
woken_by = libc.sigwaitinfo(mask, None)
theirs.send(b"x")
for thread in threads: thread.join()
print(woken_by == signal.SIGUSR1, answers)
)");
  RunningCommand running(RecordCommand(job, {"--stall-after", "0.5"}));
  const pid_t pid = AwaitNumber(running);
  const auto has_native_stack = [](const ThreadSample& sample) { return sample.native_stack != 0; };
  ASSERT_TRUE(AwaitTrace([&] {
    return std::ranges::count_if(trace_.sessions[0].thread_samples, has_native_stack) >= 6;
  }));
  kill(pid, SIGUSR1);
  EXPECT_THAT(running.Wait().out, EndsWith("True [1, 1]\n"));
}

TEST_F(QuietJobs, ADeviceThatWorksThroughLongKernelsIsNotHung) {
  const CommandResult result =
      RecordScenario({"LongKernels"}, {"--stall-after", "2", "--stall-kill", "--device-times=off"});
  EXPECT_THAT(result.err, Not(HasSubstr("nothing has moved")));
  EXPECT_THAT(Seen(host::kStall), IsEmpty());
}

TEST_F(QuietJobs, NorIsASaveBesideAThreadThatPolls) {
  RecordScenario({"SavesBesideAPoller", folder_ / "checkpoint"},
                 {"--stall-after", "1.5", "--stall-kill"});
  EXPECT_THAT(Seen(host::kStall), IsEmpty());
}

TEST_F(QuietJobs, NorIsAnIdleServer) {
  CancelOnceSeen(Python(R"(import asyncio
async def serve():
    await (await asyncio.start_server(print, "127.0.0.1", 0)).serve_forever()
asyncio.run(serve())
)"),
                 host::kQuietClients);
  EXPECT_THAT(Said(), AllOf(StartsWith("killed"), HasSubstr("idle server")));
}

TEST_F(QuietJobs, NorIsAWorkerThatWaitsForItsServersFrontEnd) {
  CancelOnceSeen(Python(R"(import os, socket
requests, to_worker = os.pipe()
if os.fork() == 0:
    server = socket.create_server(("127.0.0.1", 0))
    server.accept()
os.environ["RANK"] = "0"
os.dup2(requests, 0)
os.execlp("cat", "cat")
)"),
                 host::kQuietClients);
  EXPECT_THAT(Said(), AllOf(StartsWith("killed"), HasSubstr("idle server")));
}

TEST_F(QuietJobs, AWaitForALockBesideAListeningThreadIsOfUnknownOutcome) {
  CancelOnceSeen(Python(R"(import socket, threading
server = socket.create_server(("127.0.0.1", 0))
threading.Thread(target=server.accept, daemon=True).start()
threading.Event().wait()
)"),
                 host::kQuietListener);
  EXPECT_THAT(Said(), AllOf(StartsWith("unknown"), HasSubstr("or hung beside one")));
}

TEST_F(QuietJobs, AWaitForAServiceIsOfUnknownOutcome) {
  const RunningCommand server({"python3", "-ISc", R"(import socket, time
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
time.sleep(120)
)"});
  Words job = Python(R"(import socket, sys
socket.create_connection(("127.0.0.1", sys.argv[1])).recv(1)
)");
  job.push_back(std::to_string(AwaitNumber(server)));
  CancelOnceSeen(job, host::kQuietService);
  EXPECT_THAT(Said(), AllOf(StartsWith("unknown"), HasSubstr("peer is no rank")));
}

TEST_F(QuietJobs, RanksThatWaitForEachOtherOnASocketAreHung) {
  RecordUntilStall(Python(R"(import os, socket, subprocess, sys
if "RANK" in os.environ:
    os.read(0, 1)
server = socket.create_server(("127.0.0.1", 0))
ends = [socket.create_connection(server.getsockname()), server.accept()[0]]
ranks = [subprocess.Popen([sys.executable, "-IS", __file__], stdin=end,
                          env={**os.environ, "RANK": str(rank), "WORLD_SIZE": "2"})
         for rank, end in enumerate(ends)]
for each in (server, *ends): each.close()
ranks[0].wait()
)"));
  EXPECT_EQ(verdict().kind, analysis::VerdictKind::kHostHang);
}

// One thread waits at 1 and another then launches 64 + 59 kernels, whose records come first.
TEST(LaunchQueues, TheOrderInWhichThreadsAreReadDoesNotPutTheDeviceBehind) {
  const auto call = [](schema::CallKind kind, Time time) {
    schema::CallEntry entry;
    entry.mutate_kind(kind);
    entry.mutate_time(time);
    return entry;
  };
  recorder::LaunchQueues queues;
  schema::StreamProgress marker;
  marker.mutate_issued_by(100 + 63);
  queues.NoteMarker(marker);
  for (Time time = 100; time < 100 + 64 + 59; ++time) {
    queues.NoteCall(call(schema::CallKind::Kernel, time), time);
  }
  queues.NoteCall(call(schema::CallKind::StreamSynchronize, 1), 2);
  EXPECT_FALSE(queues.MayHoldUpHost());
  for (Time time = 300; time < 310; ++time)
    queues.NoteCall(call(schema::CallKind::Kernel, time), time);
  EXPECT_TRUE(queues.MayHoldUpHost());
}

// Yama admits the tracer's descendants too, so no process of the job may be among them.
TEST_F(QuietJobs, TheTracerThatAJobAdmitsIsNoAncestorOfItAndReadsItsStacks) {
  if (RunCommand({"unshare", "-Urm", "true"}).exit_code != 0) GTEST_SKIP() << "needs a namespace";
  Words job = Python(R"(import os, signal, sys
tracer = int(os.environ[sys.argv[1]])
print(tracer != os.getppid(), open(f"/proc/{tracer}/cmdline").read().split("\0")[1], flush=True)
signal.pause()
)");
  job.emplace_back(recorder::kTracerVariable);
  Words command = RecordCommand(job, {"--stall-after", "1", "--stall-kill"});
  // Only the setting's file is imitated, in a mount namespace of the test's own.
  command.insert(command.begin(), {"unshare", "-Urm", "sh", "-ec", R"(cd /proc/sys
mount -t tmpfs -o size=64k none kernel; mkdir kernel/yama; echo 1 > kernel/yama/ptrace_scope
exec "$@")",
                                   "sh"});
  EXPECT_EQ(RunCommand(command).out, "True --serve\n");
  ReadTrace();
  EXPECT_THAT(Said(), AllOf(StartsWith("host-hang"), HasSubstr("job.py:4"), HasSubstr("pause")));
}

}  // namespace
}  // namespace gpurewind::test
