// Jobs that die on the host, and deaths that are easily taken for one another.
#include <csignal>

#include "base/lists/host_evidence.h"
#include "tests/recorder/watch/watched_job.h"

namespace gpurewind::test {
namespace {

using namespace ::testing;  // NOLINT(google-build-using-namespace)

class Deaths : public WatchedJob {
 protected:
  // Records a job whose worker holds 64 MiB, and which fails when the worker has died.
  void KillWorker(const std::function<void()>& just_before) {
    RunningCommand running(RecordCommand(Python(R"(import os, signal, sys
if os.fork() == 0:
    held = b"x" * (64 << 20)
    print(os.getpid(), flush=True)
    signal.pause()
os.wait()
sys.exit(1)
)"),
                                         {"--cgroup", cgroup_}));
    worker_ = AwaitNumber(running);
    ASSERT_TRUE(AwaitTrace([&] { return Peak(host::kProportionalMemory, worker_) >= 64 * kMiB; }));
    just_before();
    kill(worker_, SIGKILL);
    EXPECT_THAT(running.Wait().err, HasSubstr("Verdict"));
    ReadTrace();
  }

  std::filesystem::path cgroup_ = folder_ / "cgroup/job/step";
  pid_t worker_ = 0;
};

class CgroupVersion : public Deaths, public WithParamInterface<int> {};

TEST_P(CgroupVersion, AKillThatTheJobsCgroupCountsIsHostOom) {
  CgroupFiles{GetParam(), 10 * kMiB, 0, 80 * kMiB, 4}.Write(cgroup_.parent_path());
  CgroupFiles{GetParam(), 10 * kMiB, 0, std::nullopt, 4}.Write(cgroup_);
  KillWorker([&] {
    CgroupFiles{GetParam(), 80 * kMiB, 0, 80 * kMiB, 5}.Write(cgroup_.parent_path());
    CgroupFiles{GetParam(), 80 * kMiB, 0, std::nullopt, 5}.Write(cgroup_);
  });
  EXPECT_THAT(Said(), AllOf(StartsWith("host-oom"), HasSubstr("limit of 80.0 MiB")));
  const analysis::Metrics largest = verdict().tables["holders"].at(0);
  EXPECT_EQ(std::get<int64_t>(largest[0].value), worker_);
  EXPECT_THAT(std::get<int64_t>(largest[2].value), AllOf(Ge(64 * kMiB), Lt(80 * kMiB)));
}

TEST_P(CgroupVersion, OldKillsAndOtherJobsKillsProveNothingEvenAtTheLimit) {
  CgroupFiles{GetParam(), 80 * kMiB, 0, 800 * kMiB, 4}.Write(cgroup_.parent_path());
  CgroupFiles{GetParam(), 80 * kMiB, 0, 80 * kMiB, 4}.Write(cgroup_);
  KillWorker(
      [&] { CgroupFiles{GetParam(), 800 * kMiB, 0, 800 * kMiB, 5}.Write(cgroup_.parent_path()); });
  EXPECT_THAT(Said(), AllOf(StartsWith("killed"), HasSubstr("did not rise")));
}

TEST_P(CgroupVersion, AKillThatMayHaveBeenAStrangersIsNotTheJobs) {
  RunningCommand stranger({"python3", "-ISc", R"(import os, signal
held = b"x" * (128 << 20)
print(os.getpid(), flush=True)
signal.pause()
)"});
  CgroupFiles{GetParam(), 200 * kMiB, 0, 200 * kMiB, 4}.Write(cgroup_);
  WriteFile(cgroup_ / "cgroup.procs", std::to_string(AwaitNumber(stranger)));
  KillWorker([&] {
    CgroupFiles{GetParam(), 200 * kMiB, 0, 200 * kMiB, 5}.Write(cgroup_);
    kill(stranger.pid(), SIGKILL);
  });
  EXPECT_THAT(Said(), AllOf(StartsWith("killed"), HasSubstr("the cgroup is shared")));
}

INSTANTIATE_TEST_SUITE_P(Is, CgroupVersion, Values(1, 2), PrintToStringParamName());

TEST_F(Deaths, OnlyAnExceptionThatEndedTheProcessIsAnObservedCause) {
  Record(Python("{}['lr']"));
  EXPECT_EQ(verdict().cause.value().basis, analysis::Basis::kObserved);
  Record(Python(R"(import logging, sys
try: {}['lr']
except KeyError: logging.exception("using the default")
sys.exit(1)
)"));
  EXPECT_EQ(verdict().cause.value().basis, analysis::Basis::kInferred);
}

TEST_F(Deaths, WithoutCountersASigkillIsOnlyKilled) {
  KillWorker([] {});
  EXPECT_THAT(Said(), AllOf(StartsWith("killed"), HasSubstr(std::to_string(worker_)),
                            HasSubstr("could not be read")));
}

TEST_F(Deaths, WithALimitAndNoKillCountASigkillIsOnlyKilled) {
  CgroupFiles{1, 80 * kMiB, 0, 80 * kMiB}.Write(cgroup_);
  WriteFile(cgroup_ / "memory.oom_control", "oom_kill_disable 0\nunder_oom 0\n");
  KillWorker([] {});
  EXPECT_THAT(Said(), AllOf(StartsWith("killed"), HasSubstr("could not be read")));
}

TEST_F(Deaths, ACancellationNamesItsSenderAndBlamesNothingInTheJob) {
  RunningCommand running(RecordCommand(Python(R"(import os, signal
def leave(*_): raise RuntimeError("shutting down")
signal.signal(signal.SIGTERM, leave)
print(os.getpid(), flush=True)
signal.pause()
)")));
  AwaitNumber(running);
  kill(running.pid(), SIGTERM);
  EXPECT_EQ(running.Wait().exit_code, 1);
  ReadTrace();
  EXPECT_THAT(Said(), AllOf(StartsWith("killed"),
                            HasSubstr(fmt::format("SIGTERM came from pid {}", getpid()))));
}

TEST_F(Deaths, WhenTheSupervisorIsKilledTooOnlyAnEarlierSignalTellsWhy) {
  CgroupFiles{2, 79 * kMiB, 0, 80 * kMiB}.Write(cgroup_);
  for (const bool is_warned : {false, true}) {
    std::filesystem::remove_all(output_);
    RunningCommand running(RecordCommand({"sh", "-c", "trap '' TERM; echo $$; exec sleep 1000"},
                                         {"--cgroup", cgroup_}));
    AwaitNumber(running);
    if (is_warned) kill(running.pid(), SIGTERM);
    ASSERT_TRUE(AwaitTrace([&] {
      return Peak(host::kCgroupUsage) > 0 && Seen(host::kSignalReceived).empty() != is_warned;
    }));
    EXPECT_THAT(Said(), HasSubstr("is still running"));
    kill(-running.pid(), SIGKILL);
    running.Wait();
    ASSERT_TRUE(AwaitTrace([&] { return !trace_.facts.contains("still_recording"); }));
    if (is_warned) {
      EXPECT_EQ(verdict().kind, analysis::VerdictKind::kKilled);
    } else {
      EXPECT_THAT(Said(), AllOf(StartsWith("unknown"), HasSubstr("79.0 MiB of its limit of 80.0")));
    }
  }
}

TEST_F(Deaths, TheReportGivesTheTreeTheOrderOfDeathsAndTheLastWords) {
  const CommandResult result = Record(Python(R"(import ctypes, faulthandler, os, resource, sys, time
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
def decode():
    ctypes.string_at(8)
if os.fork() == 0:
    faulthandler.enable()
    time.sleep(1)
    decode()
os.wait()
sys.exit(1)
)"));
  EXPECT_THAT(Said(),
              AllOf(StartsWith("host-error"), ContainsRegex("SIGSEGV at .*job.py:4 in decode")));
  EXPECT_THAT(result.err, ContainsRegex("\n  pid [0-9]+ +exited with code 1, [^\n]* later[^\n]*\n"
                                        "    pid [0-9]+ +was ended by SIGSEGV, first"));
  EXPECT_THAT(result.err, HasSubstr("  | Fatal Python error: Segmentation fault"));
}

TEST_F(Deaths, AGpuHelperThatTheJobEndsOnPurposeIsNoFailure) {
  Words command = RecordCommand(Python(fmt::format(R"(import subprocess
with subprocess.Popen(["{}", "HoldsMemory", "1"], stdout=subprocess.PIPE) as helper:
    helper.stdout.readline()
    helper.terminate()
)",
                                                   BuildPath("tests/cuda_job").string())));
  command.insert(command.begin(), {BuildPath("bin/gpurewind-standin"), "--"});
  EXPECT_EQ(RunCommand(command).exit_code, 0);
  ReadTrace();
  EXPECT_EQ(verdict().kind, analysis::VerdictKind::kHealthy);
}

TEST_F(Deaths, ATimeLimitInsideTheJobIsNamed) {
  Record({"timeout", "1", "sleep", "100"});
  EXPECT_THAT(Said(), AllOf(StartsWith("killed"), HasSubstr("sent the signal: timeout 1")));
}

TEST_F(Deaths, AnExceptionIsTheCauseAndNotTheWorkersThatItTakesAlong) {
  Record(Python(R"(import multiprocessing, subprocess, sys, time
def parse(text):
    return int(text)
subprocess.run([sys.executable, "-ISc", "import optional_plugin"])
with multiprocessing.get_context("fork").Pool(2):
    time.sleep(0.5)
    parse("x")
)"));
  EXPECT_THAT(Said(),
              AllOf(StartsWith("host-error"), HasSubstr("cause: ValueError: invalid literal"),
                    HasSubstr("job.py:3 in parse")));
}

TEST_F(Deaths, AWrapperScriptIsOnlyTheMessenger) {
  const auto wrapped = [&](const std::string& source) {
    const Words python = Python(source);
    Record({"sh", "-c", R"(ulimit -c 0; "$@"; exit $?)", "sh", python[0], python[1], python[2]});
    return Said();
  };
  EXPECT_THAT(wrapped("open('/no/such/file')"),
              AllOf(StartsWith("host-error"), HasSubstr("cause: FileNotFoundError")));
  EXPECT_THAT(wrapped("import ctypes; ctypes.string_at(8)"),
              AllOf(StartsWith("host-error"), HasSubstr("was ended by SIGSEGV")));
  EXPECT_THAT(wrapped("import os; os.kill(os.getpid(), 9)"),
              AllOf(StartsWith("killed"), HasSubstr("to itself")));
  EXPECT_THAT(wrapped("import os; os._exit(137)"), StartsWith("unknown"));
  EXPECT_THAT(wrapped("bytearray(1 << 60)"), AllOf(StartsWith("host-oom"), HasSubstr("refused")));
}

TEST_F(Deaths, AFailureThatAFallbackGotOverHidesNoLaterOne) {
  const Words python = Python(R"(import ctypes, os, signal, sys, time
cuda, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(ctypes.byref(handle), 0), cuda.cuCtxSetCurrent(handle)
if cuda.cuMemAlloc_v2(ctypes.byref(handle), ctypes.c_size_t(1 << int(sys.argv[1]))):
    raise RuntimeError("CUDA out of memory")
exec(sys.argv[2])
)");
  const auto run = [&](const std::string& fallback) {
    std::filesystem::remove_all(output_);
    Words command = RecordCommand(
        {"sh", "-c", R"("$@" 50 || )" + fallback, "sh", python[0], python[1], python[2]});
    command.insert(command.begin(), {BuildPath("bin/gpurewind-standin"), "--"});
    RunCommand(command);
    ReadTrace();
    return Said();
  };
  for (const std::string start : {"", "exec "}) {
    EXPECT_THAT(run(start + R"sh("$@" 20 'int("x")')sh"),
                AllOf(StartsWith("host-error"), HasSubstr("cause: ValueError"),
                      ContainsRegex("earlier, .* ran out of device memory")));
  }
  EXPECT_THAT(run(R"sh("$@" 20 'os.kill(os.getpid(), 15)')sh"), StartsWith("killed"));
  EXPECT_THAT(run("exit 1"), StartsWith("capacity"));
}

TEST_F(Deaths, AHelperWhoseFailureWasToleratedIsNotBlamed) {
  const Words python = Python("import time; time.sleep(0.5); import optional_plugin");
  const auto run = [&](const std::string& script) {
    Record({"sh", "-c", script, "sh", python[0], python[1], python[2]});
    return Said();
  };
  EXPECT_THAT(run(R"("$@"; echo 'error: no checkpoint' >&2; exit 1)"),
              Not(HasSubstr("optional_plugin")));
  EXPECT_THAT(run(R"("$@"; exit $?)"), HasSubstr("cause: ModuleNotFoundError"));
  Record(Python(R"(import subprocess, sys, time
subprocess.run(["cat", "/no/such/file"])
time.sleep(1)
sys.exit("accuracy is below the threshold")
)"));
  EXPECT_EQ(verdict().kind, analysis::VerdictKind::kUnknown);
}

TEST_F(Deaths, NorIsAComplaintThatTheJobSilenced) {
  const CommandResult result = Record({"bash", "-c", "cd /no/such/folder 2>/dev/null; exit 3"});
  EXPECT_EQ(verdict().kind, analysis::VerdictKind::kUnknown);
  EXPECT_THAT(result.err, Not(HasSubstr("No such file")));

  Record({"bash", "-c", "cd /no/such/folder; exit 3"});
  EXPECT_EQ(verdict().kind, analysis::VerdictKind::kHostError);

  // An uncaught exception ends a process whether or not anyone reads it.
  const Words python = Python("int('x')");
  Record({"sh", "-c", R"(exec "$@" 2>/dev/null)", "sh", python[0], python[1], python[2]});
  EXPECT_THAT(Said(), HasSubstr("cause: ValueError"));
}

TEST_F(Deaths, WhatTheJobGetsOverIsNoFailure) {
  Record(Python(R"(import subprocess, time, traceback
try: 1 / 0
except ZeroDivisionError: traceback.print_exc()
helper = subprocess.Popen(["sleep", "100"])
time.sleep(0.5)
helper.kill()
helper.wait()
)"));
  EXPECT_EQ(verdict().kind, analysis::VerdictKind::kHealthy);
}

TEST_F(Deaths, ARankThatLostItsPeerIsNotAccused) {
  const Words python = Python("raise RuntimeError('Connection closed by peer [10.0.0.2]:4242')");
  const Words lone = {"sh", "-c", R"(RANK=1 "$@"; exit $?)", "sh", python[0], python[1], python[2]};
  Record(lone);
  EXPECT_THAT(verdict().ranks, IsEmpty());
  EXPECT_EQ(verdict().kind, analysis::VerdictKind::kUnknown);
}

TEST_F(Deaths, AForkedChildThatNeedsCudaFailsAndOneThatOnlyAsksDoesNot) {
  EXPECT_EQ(RunCommand(ScenarioCommand({"ForksAfterInit", "needs"})).exit_code, 1);
  ReadTrace();
  EXPECT_THAT(Said(), AllOf(StartsWith("fork-after-init"), HasSubstr("CUDA_ERROR_NOT_INITIALIZED"),
                            HasSubstr("cuInit")));
  RecordScenario({"ForksAfterInit", "asks"}, {"--force"});
  EXPECT_EQ(verdict().kind, analysis::VerdictKind::kHealthy);
}

TEST_F(Deaths, ABusErrorIsShmFullOnlyIfSharedMemoryWasFull) {
  const auto with_small_shm = [&](const std::string& source) {
    std::filesystem::remove_all(output_);
    Words command = {"unshare",
                     "-Urm",
                     "sh",
                     "-c",
                     R"(ulimit -c 0; mount -t tmpfs -o size=16m none /dev/shm && exec "$@")",
                     "sh",
                     BuildPath("bin/gpurewind"),
                     "record",
                     "-o",
                     output_,
                     "--"};
    for (const std::string& word : Python(source)) command.push_back(word);
    return RunCommand(command).signal;
  };
  const std::string map = R"(import mmap
file = open("/dev/shm/batch", "w+b")
file.truncate(32 << 20)
pages = mmap.mmap(file.fileno(), 0)
)";
  if (RunCommand({"unshare", "-Urm", "mount", "-t", "tmpfs", "none", "/mnt"}).exit_code != 0) {
    GTEST_SKIP() << "needs user namespaces";
  }
  ASSERT_EQ(with_small_shm(map + "pages[:] = bytes(32 << 20)"), SIGBUS);
  ReadTrace();
  EXPECT_THAT(Said(), AllOf(StartsWith("shm-full"), HasSubstr("of 16.0 MiB")));
  ASSERT_EQ(with_small_shm(map + "file.truncate(0); pages[0] = 1"), SIGBUS);
  ReadTrace();
  EXPECT_EQ(verdict().kind, analysis::VerdictKind::kHostError);
}

}  // namespace
}  // namespace gpurewind::test
