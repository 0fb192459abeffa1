// What tune and the report tell a user, on traces that are written by hand.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/shell_word.h"
#include "base/text.h"
#include "tests/support/run_command.h"
#include "tests/support/training_job.h"
#include "trace/formats/native/native.h"

namespace gpurewind {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

class Tune : public testing::Test {
 protected:
  // A pinned segment leaves no room for the last step, which is a little larger than the others.
  void Fragment(int64_t kept_each_step, const std::string& settings = "") const {
    test::TrainingJob job;
    job.job.process.facts[kAllocatorSettingsFact] = settings;
    job.Free(job.Allocate(2400, 90));
    job.Allocate(600, 91);
    for (int step = 0; step < 8; ++step) {
      job.MarkedStep([&] {
        job.Free(job.Allocate(1000, 1));
        if (kept_each_step > 0) job.Allocate(kept_each_step, 2);
      });
    }
    job.MarkedStep([&] { job.Fail(1900, 1); });
    ASSERT_TRUE(WriteNative(job.Finish(), path_, /*replace=*/true).ok());
  }

  std::string Output(const char* command, std::vector<std::string> flags = {}) const {
    flags.insert(flags.begin(), {test::BuildPath("bin/gpurewind"), command, path_});
    const test::CommandResult result = test::RunCommand(flags);
    EXPECT_EQ(result.exit_code, 0) << result.err;
    return result.out;
  }

  test::ScratchFolder folder_;
  std::string path_ = folder_ / "run.rewind";
};

TEST_F(Tune, AFailureThatAFallbackGotOverIsNoneForAnyCommand) {
  Trace trace;
  trace.facts[kOriginFact] = kRecordedOrigin;
  trace.processes.push_back({{.pid = 1, .exit_code = 0, .is_job = true}});
  for (const int32_t turn : {0, 1}) {
    test::JobBuilder job(trace, 1);
    const Time start = turn * 1000;
    job.Launch(0, start + 10, start + 20, start + 30);
    job.process.pid = 2 + turn;
    job.process.parent = 1;
    job.process.exit_code = turn == 0 ? 1 : 0;
    job.process.start = test::JobBuilder::At(start);
    job.process.end = test::JobBuilder::At(start + 100);
    trace.processes.push_back(job.process);
  }
  ASSERT_TRUE(WriteNative(trace, path_, /*replace=*/true).ok());
  EXPECT_THAT(Output("report"), HasSubstr("Verdict: healthy"));
  EXPECT_THAT(Output("replay"), Not(HasSubstr("failed")));
  EXPECT_THAT(Output("tune"), StartsWith("The recorded settings fit"));
}

TEST_F(Tune, SaysWhenAFallbackGotOverTheFailedAllocation) {
  Trace trace;
  trace.facts[kOriginFact] = kRecordedOrigin;
  trace.processes.push_back({{.pid = 1, .exit_code = 0, .is_job = true}});
  for (const int32_t turn : {0, 1}) {
    test::JobBuilder job(trace, 1);
    const Time start = turn * 1000;
    job.layer = MemoryLayer::Direct;
    job.process.devices[0].total_memory = 100 * kMiB;
    job.Memory(MemoryAction::Allocate, start + 5, 1, 50 * kMiB);
    job.Launch(0, start + 10, start + 20, start + 30);
    if (turn == 0) job.Memory(MemoryAction::OutOfMemory, 90, 0, 80 * kMiB);
    job.process.pid = 2 + turn;
    job.process.parent = 1;
    job.process.exit_code = turn == 0 ? 1 : 0;
    job.process.start = test::JobBuilder::At(start);
    job.process.end = test::JobBuilder::At(start + 100);
    trace.processes.push_back(job.process);
  }
  ASSERT_TRUE(WriteNative(trace, path_, /*replace=*/true).ok());
  EXPECT_THAT(Output("report"), HasSubstr("Verdict: healthy"));
  for (const char* command : {"replay", "tune"}) {
    EXPECT_THAT(Output(command), HasSubstr("pid 2 ran out of memory, and the job got over that"));
  }
}

TEST_F(Tune, APercentageIsOfEachRanksOwnCapacity) {
  Trace trace;
  trace.facts[kOriginFact] = kRecordedOrigin;
  for (const int32_t rank : {0, 1}) {
    const int64_t request = (4000 + 4000 * rank) * kMiB;
    test::JobBuilder job(trace, 1);
    job.layer = MemoryLayer::Direct;
    job.process.rank = rank;
    job.process.devices[0].total_memory = request + 100 * kMiB;
    job.Memory(MemoryAction::Allocate, 10, uint64_t{1} << 40, request);
    trace.processes.push_back(job.process);
  }
  ASSERT_TRUE(WriteNative(trace, path_, /*replace=*/true).ok());
  const auto run = [&](std::vector<std::string> flags) {
    flags.emplace_back("--json");
    return nlohmann::json::parse(Output("replay", flags))["runs"][0];
  };
  EXPECT_EQ(run({"--capacity", "100%"}), run({}));
  EXPECT_EQ(run({"--capacity", "6000MiB"})["devices"].size(), 2) << "rank 1 fails at once";
  const nlohmann::json larger = run({"--capacity", "150%", "-o", folder_ / "larger.rewind"});
  path_ = folder_ / "larger.rewind";
  for (const nlohmann::json& each : {larger, run({})}) {
    EXPECT_EQ(each["outcome"], "fits");
    EXPECT_EQ(each["devices"][0]["capacity"], 6150 * kMiB);
    EXPECT_EQ(each["devices"][1]["capacity"], 12'150 * kMiB);
  }
}

TEST_F(Tune, ACaughtFailureIsAFindingInEveryFormOfTheReport) {
  test::TrainingJob job;
  job.Fail(1 << 20, 1);
  for (int step = 0; step < 40; ++step) job.Free(job.Allocate(1000, 1));
  Trace trace = job.Finish();
  trace.processes[0].exit_code = 0;
  ASSERT_TRUE(WriteNative(trace, path_, /*replace=*/true).ok());
  const auto findings = nlohmann::json::parse(Output("report", {"--json"}))["findings"];
  ASSERT_EQ(findings.size(), 1);
  EXPECT_EQ(findings[0]["kind"], "caught-oom");
  const std::string summary = "1 request for memory failed, and the job went on.";
  EXPECT_EQ(findings[0]["summary"], summary);
  EXPECT_THAT(Output("report"), HasSubstr(summary));
  EXPECT_THAT(Output("report", {"--html"}), HasSubstr(summary));
}

TEST_F(Tune, ALeakingJobGetsNoSettingAndNoShortfallAnywhere) {
  Fragment(/*kept_each_step=*/80);
  const auto offers_nothing = AllOf(HasSubstr("only postpones"), Not(HasSubstr("ALLOC_CONF")),
                                    Not(HasSubstr("The nearest needs")));
  EXPECT_THAT(Output("tune"), AllOf(StartsWith("The job leaks"), offers_nothing));
  EXPECT_THAT(Output("tune", {"--capacity", "100MiB"}), offers_nothing);
  EXPECT_THAT(Output("report", {"--html"}), offers_nothing);
  const auto answer = nlohmann::json::parse(Output("tune", {"--json"}));
  EXPECT_THAT(answer.at("leak").get<std::string>(), HasSubstr("left memory behind"));
  EXPECT_THAT(answer.at("no_setting").get<std::string>(), HasSubstr("leaks"));
  EXPECT_EQ(answer.at("best"), nullptr);
  EXPECT_EQ(answer["runs"][0]["outcome"], "fits");
  EXPECT_EQ(answer["runs"][0]["offered"], false);
}

TEST_F(Tune, APastedSettingRunsNothingFromTheTraceAndKeepsTheJobsOptions) {
  const std::string mark = folder_ / "mark";
  for (const std::string& text : {"1$(touch${IFS}" + mark + ")", "1`touch\t" + mark + "`",
                                  "1'\ntouch\t" + mark + "\n'", "1\x15touch\t" + mark + "\r"}) {
    Fragment(0, "roundup_power2_divisions:[1:1,>:1],pinned_reserve_segment_size_mb:" + text);
    const std::string advice = Output("tune");
    ASSERT_THAT(advice, StartsWith("Try: "));
    const auto report = nlohmann::json::parse(Output("report", {"--json"}));
    for (const std::string& line : {advice.substr(5, advice.find('\n') - 5),
                                    report["verdict"]["figures"].at("apply").get<std::string>()}) {
      EXPECT_EQ(test::RunCommand({"bash", "-c", line + " printenv PYTORCH_CUDA_ALLOC_CONF"}).out,
                "roundup_power2_divisions:[1:1,>:1],expandable_segments:True\n");
    }
    EXPECT_FALSE(std::filesystem::exists(mark));
  }
}

TEST(ShellWord, IsOnePrintableLineThatBashReadsBackWhole) {
  std::string every_byte;
  for (int code = 1; code < 128; ++code) every_byte += static_cast<char>(code);
  for (const std::string& text :
       {every_byte, std::string("a\n$(echo b)\\'"), std::string("~/!!*")}) {
    const std::string word = ShellWord(text);
    EXPECT_EQ(Printable(word), word);
    EXPECT_EQ(test::RunCommand({"bash", "-c", "printf %s " + word}).out, text);
  }
}

}  // namespace
}  // namespace gpurewind
