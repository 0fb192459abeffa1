// The hooks in front of NVIDIA's own libcuda, which answers look-ups and logs errors with no GPU.
#include <cstdlib>
#include <sstream>

#include "tests/recorder/recorded_job.h"

namespace gpurewind::test {
namespace {

using ::testing::Contains;
using ::testing::ContainsRegex;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::IsSupersetOf;
using ::testing::Not;

Words LinesOf(const std::string& text) {
  std::istringstream stream(text);
  Words lines;
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

class RealDriver : public RecordingTest {
 protected:
  void SetUp() override {
    const char* prefix = std::getenv("GPUREWIND_REAL_DRIVER");
    if (prefix == nullptr) GTEST_SKIP() << "./dev test installs NVIDIA's driver";
    prefix_ = prefix;
  }

  // What the driver logged, without the times and threads.
  Words LogOf(const Words& command) const {
    const std::string log = folder_ / "driver.log";
    WriteFile(log, "");
    RunCommand(command, {"CUDA_LOG_FILE=" + log, "LD_LIBRARY_PATH=" + prefix_ + "/cuda-compat"});
    Words lines = LinesOf(ReadFile(log));
    for (std::string& line : lines) line.erase(0, line.find("[CUDA]"));
    return lines;
  }

  std::string prefix_;
};

TEST_F(RealDriver, EveryLookUpGivesTheFunctionThatItWouldWithoutTheRecorder) {
  const Words job = {BuildPath("tests/every_lookup"), prefix_ + "/cuda-compat/libcuda.so.1",
                     prefix_ + "/targets/x86_64-linux/include/cudaTypedefs.h"};
  const CommandResult plain = RunCommand(job);
  const Words expected = LinesOf(plain.out);
  ASSERT_EQ(plain.err, "");
  ASSERT_GT(expected.size(), 6 * 500);
  // The form that CUDA 13.2 added under the version of 13.1.
  ASSERT_THAT(expected, Contains("cuLaunchHostFunc 0 13010 cuLaunchHostFunc_v2 0 0"));

  const CommandResult recorded = RunCommand(RecordCommand(job));
  const Words answers = LinesOf(recorded.out);
  const auto [ours, theirs] = std::ranges::mismatch(answers, expected);
  ASSERT_TRUE(ours == answers.end() || theirs == expected.end()) << *ours << " for " << *theirs;
  EXPECT_EQ(answers.size(), expected.size());

  const Words wrapped = LinesOf(recorded.err);
  EXPECT_GT(wrapped.size(), 300);
  EXPECT_THAT(wrapped, IsSupersetOf({"wrapped cuLaunchHostFunc", "wrapped cuLaunchHostFunc_v2_ptsz",
                                     "wrapped cuMemcpyWithAttributesAsync",
                                     "wrapped cuMemcpy3DWithAttributesAsync"}));
  // Of a name that is hooked, only the 32-bit form from before CUDA 3.2 passes unwrapped.
  ReadTrace();
  EXPECT_THAT(Gaps(), Each(ContainsRegex(" as of CUDA (2\\..+|3\\.[01])$")));
}

TEST_F(RealDriver, TheRecorderAddsNothingToItsErrorLog) {
  for (const char* program : {"tests/cudart_job", "tests/cudart_static_job"}) {
    const Words job = {BuildPath(program)};
    const Words expected = LogOf(job);
    EXPECT_EQ(LogOf(RecordCommand(job, {"--force"})), expected);
    ReadTrace();
    EXPECT_THAT(CallsNamed("cuInit"), Not(IsEmpty()));
    EXPECT_THAT(Gaps(), Not(Contains(HasSubstr("UnknownEntryPoint"))));
  }
}

}  // namespace
}  // namespace gpurewind::test
