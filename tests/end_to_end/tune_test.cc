// What tune tells a user, on traces that are written by hand.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "replay/native/native.h"
#include "tests/support/job_builder.h"
#include "tests/support/run_command.h"

namespace gpurewind {
namespace {

using test::JobBuilder;
using test::kMebibyte;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

// Tensors of 11 MiB, each in a segment of 12, fill a card of 240 at the twentieth. Expandable
// segments would have had room for the one that fails.
class Tune : public testing::Test {
 protected:
  void FillCard(bool in_steps) {
    JobBuilder job(trace_, 1);
    job.process.devices[0].total_memory = 240 * kMebibyte;
    for (Time step = 0; step < 20; ++step) {
      const uint64_t address = (step + 1) << 30;
      job.Memory(MemoryAction::SegmentAllocate, 100 * step + 1, address, 12 * kMebibyte);
      job.Memory(MemoryAction::Allocate, 100 * step + 2, address, 11 * kMebibyte);
      if (!in_steps) continue;
      job.Launch(0, 100 * step + 3, 100 * step + 8, 100 * step + 20);
      job.process.ranges.push_back({JobBuilder::At(100 * step), JobBuilder::At(100 * step + 90),
                                    trace_.names.Intern("step"), 0, 0, 0, RangeKind::Step});
    }
    job.Memory(MemoryAction::OutOfMemory, 2000, 0, 11 * kMebibyte);
    job.process.memory.back().block = 0;
    job.process.exit_code = 1;
    trace_.processes.push_back(std::move(job.process));
    Normalize(trace_);
    ASSERT_TRUE(WriteNative(trace_, path_, /*replace=*/false).ok());
  }

  std::string Output(std::vector<std::string> flags = {}) const {
    flags.insert(flags.begin(), {test::BuildPath("bin/gpurewind"), "tune", path_});
    const test::CommandResult result = test::RunCommand(flags);
    EXPECT_EQ(result.exit_code, 0) << result.err;
    return result.out;
  }

  Trace trace_;
  test::ScratchFolder folder_;
  std::string path_ = folder_ / "run.rewind";
};

TEST_F(Tune, ALeakingJobIsToldThatASettingOnlyPostponesItsFailure) {
  FillCard(/*in_steps=*/true);
  EXPECT_THAT(Output(), AllOf(testing::StartsWith("The job leaks"), HasSubstr("only postpones"),
                              HasSubstr("expandable_segments:True")));
  const auto answer = nlohmann::json::parse(Output({"--json"}));
  EXPECT_THAT(answer.at("leak").get<std::string>(), HasSubstr("left memory behind"));
  EXPECT_EQ(answer["best"]["outcome"], "fits");
  // More memory is no cure either.
  EXPECT_THAT(Output({"--capacity", "100MiB"}),
              AllOf(testing::StartsWith("The job leaks"), HasSubstr("The nearest needs")));
}

TEST_F(Tune, AModelThatIsBeingLoadedIsNoLeak) {
  FillCard(/*in_steps=*/false);
  EXPECT_THAT(Output(), AllOf(testing::StartsWith("Try: "), Not(HasSubstr("leak"))));
  EXPECT_EQ(nlohmann::json::parse(Output({"--json"})).at("leak"), nullptr);
}

}  // namespace
}  // namespace gpurewind
