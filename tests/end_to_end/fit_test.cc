// What `fit -- COMMAND` refuses before it starts anything.
#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "tests/support/run_command.h"

namespace gpurewind::test {
namespace {

using Words = std::vector<std::string>;

void ExpectRefused(Words words, const std::string& reason) {
  words.insert(words.begin(), {BuildPath("bin/gpurewind"), "fit"});
  const auto result = RunCommand(words);
  EXPECT_EQ(result.exit_code, 2) << result.err;
  EXPECT_THAT(result.err, testing::HasSubstr(reason));
}

TEST(FitUsage, LaunchersThatLeaveTheSandboxAreRefused) {
  for (Words job : {Words{"srun", "job"},
                    {"/opt/bin/ssh", "node", "job"},
                    {"env", "A=1", "timeout", "60", "docker", "run"},
                    {"bash", "-lc", "cd work && A=1 srun job"}}) {
    job.insert(job.begin(), "--");
    ExpectRefused(job, "outside the sandbox");
  }
}

TEST(FitUsage, TheirNamesMayBeArguments) {
  const auto result =
      RunCommand({BuildPath("bin/gpurewind"), "fit", "--", "sh", "-c", "echo srun", "ssh"});
  EXPECT_THAT(result.out, testing::HasSubstr("took no device memory"));
}

TEST(FitUsage, MistakesAreNamed) {
  ExpectRefused({"--vary", "bs=1..8", "--", "job", "{bs}"}, "--capacity or --gpu");
  ExpectRefused({"--gpu", "t4", "--vary", "bs=1..8", "--", "job"}, "put {bs} in the command");
  for (const char* range : {"bs=8..1", "bs=0..8", "bs", "=1..8", "bs=1.5..8"}) {
    ExpectRefused({"--gpu", "t4", "--vary", range, "--", "job", "{bs}"}, "such as bs=1..256");
  }
  ExpectRefused({"--gpu", "z9", "--", "job"}, "h200");
  ExpectRefused({"--", "torchrun", "--nproc_per_node=64", "job"}, "up to 16 GPUs");
  ExpectRefused({"--gpu", "t4"}, "give -- COMMAND");
}

}  // namespace
}  // namespace gpurewind::test
