// Whatever befalls the recorder costs records, which are counted, and never the job.
#include <fcntl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <nlohmann/json.hpp>
#include <random>
#include <thread>

#include "base/file.h"
#include "schema/rings/ring_layout.h"
#include "tests/recorder/jobs/ledger.h"
#include "tests/recorder/recorded_job.h"
#include "trace/formats/native/native.h"

namespace gpurewind::test {
namespace {

namespace fs = std::filesystem;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::Not;

// As one of so many tasks on a node, a job gets rings that fill within milliseconds.
constexpr char kSmallRings[] = "OMPI_COMM_WORLD_LOCAL_SIZE=1500";

int64_t LostRecords(const Trace& trace) {
  int64_t lost = 0;
  const auto add = [&](const std::vector<Gap>& gaps) {
    for (const Gap& gap : gaps) lost += gap.kind == GapKind::LostRecords ? gap.count : 0;
  };
  add(trace.gaps);
  for (const Process& process : trace.processes) add(process.gaps);
  return lost;
}

bool HasEnded(pid_t pid) {
  const std::string stat = "/proc/" + std::to_string(pid);
  std::error_code gone;
  return fs::read_symlink(stat + "/exe", gone).empty() &&
         std::distance(fs::directory_iterator(stat + "/task", gone), {}) <= 1;
}

class Faults : public RecordingTest {
 protected:
  std::string Gpurewind(const char* command) const {
    const CommandResult result =
        RunCommand({BuildPath("bin/gpurewind"), command, "--json", output_});
    EXPECT_EQ(result.exit_code, 0) << result.err;
    return result.out;
  }

  // In records.
  int64_t SmallestRing() const {
    uintmax_t smallest = UINT32_MAX;
    for (const auto& file : fs::recursive_directory_iterator(rings_)) {
      if (file.path().extension() != schema::kRingSuffix || file.file_size() == 0) continue;
      smallest = std::min(smallest, file.file_size() - sizeof(schema::RingHeader));
    }
    return static_cast<int64_t>(smallest / sizeof(schema::Slot));
  }

  // A job of 20,000 launches, of which all but the first wait for Go.
  Words WaitingJob(const Words& flags = {}) const {
    return ScenarioCommand({"LaunchesWhenTold", "20000"}, flags);
  }
  void Go() const { WriteFile(folder_ / "go", ""); }
  bool AwaitFirstLaunch() {
    return Eventually([&] { return TryReadTrace() && !job().operations.empty(); });
  }

  const std::string go_ = "GO=" + (folder_ / "go").string();
};

enum class Victim { kJob, kSupervisorThenJob, kBoth };

class Kills : public Faults, public ::testing::WithParamInterface<int> {
 protected:
  static constexpr int kKillsOfEach = 20;

  void KillOnce(int seed) {
    std::mt19937 random(seed);
    const auto pause = [&](int longest) {
      std::this_thread::sleep_for(std::chrono::microseconds(random() % longest));
    };
    const auto victim = static_cast<Victim>(seed % 3);
    const bool has_small_rings = victim != Victim::kJob && random() % 2 == 0;
    const bool has_device_times = victim == Victim::kJob || random() % 2 == 0;
    SCOPED_TRACE(::testing::Message() << "seed " << seed);
    fs::remove_all(output_);
    WriteFile(folder_ / "ledger", std::string(sizeof(Ledger), '\0'));
    const MappedFile file = std::move(*MappedFile::Open(folder_ / "ledger"));
    const Ledger& ledger = file.As<Ledger>();

    RunningCommand running(ScenarioCommand({"KeepsLedger", folder_ / "ledger"},
                                           has_device_times ? Words{} : Words{"--no-device-times"}),
                           has_small_rings ? Words{kSmallRings} : Words{});
    while (ledger.pid == 0) {
      ASSERT_FALSE(HasEnded(running.pid()));
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    // One kill in four comes while the job is still making its rings.
    pause(random() % 4 == 0 ? 8'000 : 80'000);
    if (victim == Victim::kSupervisorThenJob) {
      kill(running.pid(), SIGKILL);
      // The job must go on without it.
      const int64_t more = ledger.launchers[0].returned + 1 + static_cast<int64_t>(random() % 2000);
      ASSERT_TRUE(Eventually([&] { return ledger.launchers[0].returned >= more; }));
    }
    kill(victim == Victim::kBoth ? -running.pid() : ledger.pid.load(), SIGKILL);
    ASSERT_EQ(running.Wait().signal, SIGKILL);
    ASSERT_TRUE(Eventually([&] { return HasEnded(ledger.pid); }));
    const int64_t ringful = SmallestRing();
    ReadTrace();
    EXPECT_TRUE(Eventually([&] { return TryReadTrace(), fs::is_empty(rings_); }));
    Compare(ledger, ringful, has_device_times);
    if (victim == Victim::kJob) {
      EXPECT_EQ(LostRecords(trace_), 0);
      EXPECT_EQ(job().signal, SIGKILL);
    }
  }

  void Compare(const Ledger& ledger, int64_t ringful, bool has_device_times) {
    EXPECT_THAT(Gaps(), Not(Contains(HasSubstr("DamagedChunk"))));
    EXPECT_THAT(Gaps(), Not(Contains(HasSubstr("CutOff"))));
    std::vector<int64_t> numbers[Ledger::kLaunchers];
    int64_t polls = 0;
    for (const Process& process : trace_.processes) {
      for (const Operation& operation : process.operations) {
        if (operation.call == kNoIndex || Name(operation.name) == "timer") continue;
        const Call& call = process.calls[operation.call];
        ASSERT_EQ(Name(call.name) + " " + Name(operation.name), "cuLaunchKernel plain");
        ASSERT_EQ(operation.bytes % 32, 0);
        if (call.end == kNever) continue;
        numbers[operation.bytes / 32 % Ledger::kLaunchers].push_back(operation.bytes / 32 /
                                                                     Ledger::kLaunchers);
      }
      for (const Call& call : CallsNamed("cuStreamQuery", &process)) polls += call.end != kNever;
      for (const CollapsedCalls& calls : process.collapsed_calls) polls += calls.count;
    }
    // In each thread, one more call may have been recorded and not yet counted by the job.
    EXPECT_THAT(polls - ledger.polls, ::testing::AnyOf(0, 1));
    int64_t absent = 0;
    for (unsigned thread = 0; thread < Ledger::kLaunchers; ++thread) {
      std::vector<int64_t>& seen = numbers[thread];
      const int64_t returned = ledger.launchers[thread].returned;
      const auto turn = std::ranges::adjacent_find(seen, std::greater_equal());
      ASSERT_EQ(turn, seen.end()) << "launch " << turn[1] << " follows " << turn[0] << " of "
                                  << returned << ::testing::PrintToString(Gaps());
      if (!seen.empty() && seen.back() == returned + 1) seen.pop_back();
      absent += returned - std::ssize(seen);
      // Two records to a call, and CUPTI may use the same ring for its own.
      const int64_t newest = std::min(returned, has_device_times ? 1 : ringful / 2 - 2);
      if (newest == 0) continue;
      ASSERT_GE(std::ssize(seen), newest);
      EXPECT_EQ(seen.back(), returned);
      EXPECT_EQ(seen[seen.size() - newest], returned - newest + 1);
    }
    // A gap may begin or end within a call, and may take a thread's first records too.
    const int64_t slack = 2 * std::ssize(Gaps()) + 2 * Ledger::kLaunchers;
    EXPECT_GE(LostRecords(trace_), std::max(absent, 2 * absent - slack));
    if (!has_device_times) {
      EXPECT_LE(LostRecords(trace_), 2 * absent + slack);
    }
    RecordProperty("kills_with_a_gap", kills_with_a_gap_ += absent > 0);
  }

  int kills_with_a_gap_ = 0;
};

TEST_P(Kills, EveryReturnedCallIsThereOnceOrCounted) {
  for (int kill = 0; kill < kKillsOfEach && !HasFailure(); ++kill) {
    KillOnce(GetParam() * kKillsOfEach + kill);
  }
}

INSTANTIATE_TEST_SUITE_P(Seeded, Kills, ::testing::Range(0, 10));

TEST_F(Faults, AStoppedSupervisorCostsCountedRecordsAndReplaySaysUnknown) {
  RunningCommand running(WaitingJob({"--no-device-times"}), {go_, kSmallRings});
  ASSERT_TRUE(AwaitFirstLaunch());
  kill(running.pid(), SIGSTOP);
  ASSERT_EQ(waitpid(running.pid(), nullptr, WUNTRACED), running.pid());
  Go();
  ASSERT_TRUE(Eventually([&] { return HasEnded(job().pid.value_or(0)); }));
  EXPECT_EQ(running.OutputSoFar(), "ready 0\ndone 0\n");
  kill(running.pid(), SIGCONT);
  EXPECT_EQ(running.Wait().exit_code, 3);

  ReadTrace();
  const int64_t absent = 20000 - std::ssize(job().operations);
  EXPECT_GT(absent, 0);
  EXPECT_NEAR(nlohmann::json::parse(Gpurewind("report"))["lost_events"].get<int>(), 2 * absent, 1);
  const nlohmann::json replay = nlohmann::json::parse(Gpurewind("replay"));
  EXPECT_EQ(replay["runs"][0]["outcome"], "unknown");
  EXPECT_TRUE(nlohmann::json::parse(Gpurewind("tune"))["best"].is_null());
}

TEST_F(Faults, SharedMemoryThatIsClearedUnderTheJobCostsNothing) {
  RunningCommand running(WaitingJob({"--no-device-times"}), {go_});
  ASSERT_TRUE(AwaitFirstLaunch());
  // As systemd's RemoveIPC and many a Slurm epilogue do, when another of the user's jobs ends.
  fs::remove_all(rings_);
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  Go();
  const CommandResult result = running.Wait();
  EXPECT_EQ(result.exit_code, 3);
  ReadTrace();
  EXPECT_EQ(job().operations.size(), 20000);
}

TEST_F(Faults, ThreadChurnAndForkStormsLoseNothing) {
  RecordScenario({"Storm"});
  EXPECT_EQ(job().operations.size(), 64 * 5 * 20);
  EXPECT_EQ(LostRecords(trace_), 0);
  EXPECT_EQ(std::ranges::count(trace_.processes, job().pid, &Process::parent), 100);
}

// Each has a small file system of its own at $SMALL. In its script, "$@" records the job.
class SmallFileSystem : public Faults {
 protected:
  void SetUp() override {
    if (RunCommand({"unshare", "-Urm", "mount", "-t", "tmpfs", "none", folder_.path()}).exit_code !=
        0) {
      GTEST_SKIP() << "needs user namespaces";
    }
    fs::create_directory(disk_);
  }

  CommandResult Run(const fs::path& small, const std::string& options, const std::string& script,
                    const Words& record) const {
    Words command = {"unshare",
                     "-Urm",
                     "bash",
                     "-c",
                     "mount -t tmpfs -o " + options + " none $SMALL || exit\n" + script,
                     "bash"};
    command.insert(command.end(), record.begin(), record.end());
    const CommandResult result = RunCommand(
        command,
        {go_, "SMALL=" + small.string(), "GPUREWIND=" + BuildPath("bin/gpurewind").string()});
    EXPECT_EQ(result.exit_code, 3) << result.err;
    EXPECT_EQ(result.out, "ready 0\ndone 0\n");
    return result;
  }

  const fs::path disk_ = folder_ / "disk";
};

TEST_F(SmallFileSystem, ADiskThatFillsKeepsTheEndForLater) {
  output_ = disk_ / "run.rewind";
  const CommandResult result = Run(disk_, "size=1m", R"(
      "$@" > $GO.out & until grep -qs ready $GO.out; do sleep 0.02; done
      cat /dev/zero > $SMALL/fill 2> /dev/null; touch $GO
      wait $!; code=$?; cat $GO.out
      rm $SMALL/fill; $GPUREWIND pack $SMALL/run.rewind -o $GO.pack >&2; exit $code)",
                                   WaitingJob({"--no-device-times"}));
  EXPECT_THAT(result.err, HasSubstr("No space left"));
  trace_ = *ReadNativeBytes(ReadFile(folder_ / "go.pack"), "pack");
  EXPECT_EQ(job().operations.size(), 20000);
  EXPECT_EQ(job().exit_code, 3);
}

TEST_F(SmallFileSystem, AReadOnlyDiskLetsTheJobRunEvenWithATraceToReplace) {
  Go();
  output_ = disk_ / "run.rewind";
  for (const char* before :
       {"", "mkdir $SMALL/run.rewind", "$GPUREWIND record -o $SMALL/run.rewind -- true"}) {
    EXPECT_THAT(
        Run(disk_, "size=1m", before + std::string("\nmount -o remount,ro,bind $SMALL; \"$@\""),
            WaitingJob({"--force"}))
            .err,
        HasSubstr("Read-only file system; the job runs"));
  }
  EXPECT_TRUE(fs::is_empty(rings_));
}

TEST_F(SmallFileSystem, FullSharedMemoryLetsTheJobRun) {
  Go();
  EXPECT_THAT(
      Run(rings_, "size=1m", R"(cat /dev/zero > $SMALL/fill 2> /dev/null; "$@")", WaitingJob()).err,
      HasSubstr("is not recorded"));
}

TEST_F(SmallFileSystem, SharedMemoryThatTheJobFillsCostsCountedEvents) {
  Go();
  Words command = WaitingJob({"--no-device-times"});
  command.insert(command.end() - 3,
                 {"sh", "-c", R"(cat /dev/zero > $SMALL/fill 2> /dev/null; exec "$@")", "sh"});
  Run(rings_, "size=8m", R"("$@")", command);
  ReadTrace();
  EXPECT_GE(LostRecords(trace_), 20000);
}

}  // namespace
}  // namespace gpurewind::test
