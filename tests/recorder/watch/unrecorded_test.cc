// CUDA work that the hooks cannot see must never read as a healthy job's.
#include <unistd.h>

#include "tests/recorder/watch/watched_job.h"

namespace gpurewind::test {
namespace {

using namespace ::testing;  // NOLINT(google-build-using-namespace)

class Unrecorded : public WatchedJob {
 protected:
  void RecordOnStandin(const Words& job) {
    Words command = RecordCommand(job);
    command.insert(command.begin(), {BuildPath("bin/gpurewind-standin"), "--"});
    EXPECT_EQ(RunCommand(command).exit_code, 0);
    ReadTrace();
  }
};

// It lives until the supervisor has stored what it found.
constexpr char kLoadsCuda[] = R"(import ctypes, time
ctypes.CDLL("libcuda.so.1").cuInit(0)
time.sleep(1)
)";

TEST_F(Unrecorded, AProcessThatDropsTheLibraryIsNamed) {
  Words job = Python(kLoadsCuda);
  job.insert(job.begin(), {"env", "-u", "LD_PRELOAD"});
  RecordOnStandin(job);
  EXPECT_THAT(Said(), AllOf(StartsWith("unknown"), HasSubstr("LD_PRELOAD was replaced")));
}

TEST_F(Unrecorded, SoIsOneThatChangesItsUser) {
  if (geteuid() != 0) GTEST_SKIP() << "needs root";
  RecordOnStandin(Python(R"(import ctypes, os, time
cuda = ctypes.CDLL("libcuda.so.1")
os.setuid(65534)
cuda.cuInit(0)
end = time.process_time() + 0.3
while time.process_time() < end: pass
time.sleep(1)
)"));
  EXPECT_THAT(Said(), AllOf(StartsWith("unknown"), HasSubstr("another user")));
}

TEST_F(Unrecorded, ATrainerThatStartsJustAfterItsScriptEndedIsRecorded) {
  RecordOnStandin({"sh", "-c", R"((while kill -0 $$; do :; done 2>&-; exec "$0" Launches 5) &)",
                   BuildPath("tests/cuda_job")});
  EXPECT_THAT(trace_.processes, Contains(Field(&Process::operations, SizeIs(5))));
}

TEST_F(Unrecorded, OneThatOutlivesTheRecordingLeavesTheOutcomeOpen) {
  const std::string go = folder_ / "go";
  RecordOnStandin(
      {"sh", "-c", R"((until [ -e "$0" ]; do sleep 0.1; done; rm "$0") >&- 2>&- &)", go});
  WriteFile(go, "");
  EXPECT_TRUE(Eventually([&] { return !std::filesystem::exists(go); }));
  EXPECT_THAT(Said(), AllOf(StartsWith("unknown"), HasSubstr("outlived the recording")));
}

}  // namespace
}  // namespace gpurewind::test
