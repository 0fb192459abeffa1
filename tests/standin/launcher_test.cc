#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "tests/support/run_command.h"

namespace gpurewind::test {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;

CommandResult Standin(std::vector<std::string> arguments,
                      const std::vector<std::string>& environment = {}) {
  arguments.insert(arguments.begin(), BuildPath("bin/gpurewind-standin"));
  return RunCommand(arguments, environment);
}

std::string Job() { return BuildPath("tests/standin_runtime_job"); }

TEST(StandinLauncher, RunsAnNvccProgramAndCountsItsWork) {
  const ScratchFolder folder;
  const CommandResult result =
      Standin({"--gpus", "2", "--memory=1.5GiB", "--stats", folder / "stats", "--", Job()});
  EXPECT_EQ(result.out,
            "2 x gpurewind stand-in (not a GPU), 1610612736 bytes, _Z5ScalefPf\n"
            "0 2 cudaSuccess\n"
            "cudaErrorNotSupported\n");
  EXPECT_EQ(result.err, "gpurewind-standin: cudaMallocArray is not implemented\n");

  const std::filesystem::path file = std::filesystem::directory_iterator(folder / "stats")->path();
  const auto counts = nlohmann::json::parse(ReadFile(file));
  EXPECT_EQ(file.filename(), counts["pid"].dump() + ".json");
  EXPECT_EQ(counts["devices"][0]["kernels"], 0);
  EXPECT_EQ(counts["devices"][1], nlohmann::json::parse(R"({
    "device": 1, "kernels": 3, "copies": 2, "memsets": 1, "graph_launches": 0, "allocations": 1,
    "collectives": 0, "cudnn_executions": 0})"));
}

TEST(StandinLauncher, ReadsSizesAsGpurewindDoes) {
  for (const char* size : {"8G", "8GiB", "8GB", "8 gb", "8192m", "8589934592"}) {
    EXPECT_THAT(Standin({"--memory", size, Job()}).out, HasSubstr(" 8589934592 bytes")) << size;
  }
}

TEST(StandinLauncher, AKernelGivenFreedMemoryFaults) {
  EXPECT_THAT(Standin({Job(), "use-after-free"}).out, HasSubstr("cudaErrorIllegalAddress"));
}

TEST(StandinLauncher, AKernelPastTheTimeLimitFaults) {
  EXPECT_THAT(Standin({"--kernel-timeout=0.01", Job(), "slow"}).out,
              HasSubstr("cudaErrorLaunchTimeout"));
}

TEST(StandinLauncher, ProcessesShareADeviceUntilTheyDie) {
  const ScratchFolder folder;
  const char* script = R"(
    hold() {
      "$0" hold > "$1" &
      until grep -s holding "$1"; do sleep 0.01; done
    }
    cd "$1"
    hold first; first=$!
    hold second; kill -9 $! $first; wait
    hold third; kill -9 $!)";
  EXPECT_EQ(Standin({"--memory=64MiB", "sh", "-c", script, Job(), folder.path()}).out,
            "holding: cudaSuccess\nholding: cudaErrorMemoryAllocation\nholding: cudaSuccess\n");
}

TEST(StandinLauncher, HonoursVisibleDevices) {
  EXPECT_THAT(Standin({"--gpus=4", Job()}, {"CUDA_VISIBLE_DEVICES=3,1,9,0"}).out,
              StartsWith("2 x"));
  EXPECT_EQ(Standin({Job()}, {"CUDA_VISIBLE_DEVICES="}).out, "cudaErrorNoDevice\n");
}

TEST(StandinLauncher, AProgramWithoutCudaIsLeftAlone) {
  const ScratchFolder folder;
  const CommandResult result =
      Standin({"--stats", folder.path(), "--", "sh", "-c", "grep Threads /proc/$$/status; exit 7"});
  EXPECT_EQ(result.exit_code, 7);
  EXPECT_EQ(result.out + result.err, "Threads:\t1\n");
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST(StandinLauncher, RefusesWrongUsage) {
  for (const char* option : {"--gpus=17", "--gpus=", "--memory=lots", "--memory=-1G",
                             "--memory=1Gx", "--memory=nan", "--kernel-timeout=0", "--fast"}) {
    const CommandResult result = Standin({option, "--", "true"});
    EXPECT_EQ(result.exit_code, 2) << option;
    EXPECT_THAT(result.err, HasSubstr("usage:")) << option;
  }
  EXPECT_EQ(Standin({}).exit_code, 2);
  EXPECT_EQ(Standin({"--", "/no/such/program"}).exit_code, 127);
}

// By name alone, a job's RPATH would lead to NVIDIA's own libraries.
TEST(StandinLauncher, PreloadsByPathFromAFolderWithASpace) {
  const ScratchFolder folder;
  std::filesystem::create_directories(folder / "my tools/bin");
  std::filesystem::copy(BuildPath("bin/gpurewind-standin"), folder / "my tools/bin");
  std::filesystem::create_symlink(BuildPath("lib"), folder / "my tools/lib");
  const CommandResult result = RunCommand(
      {folder / "my tools/bin/gpurewind-standin", "--", "printenv", "LD_PRELOAD"}, {"LD_PRELOAD"});
  EXPECT_EQ(result.err, "");
  EXPECT_THAT(result.out, testing::MatchesRegex("(/[^ :]+:)+/[^ :]+\n"));
}

}  // namespace
}  // namespace gpurewind::test
