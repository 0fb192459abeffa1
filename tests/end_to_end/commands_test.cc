// The commands together, as a user runs them.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <regex>

#include "tests/end_to_end/product.h"

namespace gpurewind {
namespace {

using nlohmann::json;
using test::BuildPath;
using test::CommandResult;
using testing::ContainsRegex;
using testing::HasSubstr;

class Commands : public testing::Test {
 protected:
  static json Json(std::vector<std::string> arguments) {
    arguments.emplace_back("--json");
    const CommandResult result = Gpurewind(arguments);
    EXPECT_EQ(result.exit_code, 0) << result.err;
    return json::parse(result.out);
  }

  CommandResult RecordRunAhead(const std::vector<std::string>& flags,
                               const std::vector<std::string>& job_flags = {}) {
    std::vector<std::string> command = {"record", "-o", trace_};
    command.insert(command.end(), flags.begin(), flags.end());
    command.insert(command.end(), {"--", BuildPath("samples/run_ahead")});
    command.insert(command.end(), job_flags.begin(), job_flags.end());
    return GpurewindOnStandin(command);
  }

  test::ScratchFolder folder_;
  std::string trace_ = folder_ / "run.rewind";
};

TEST_F(Commands, TheDemoTellsTheWholeStory) {
  const CommandResult demo = GpurewindOnStandin({"demo", folder_.path()});
  ASSERT_EQ(demo.exit_code, 0) << demo.out << demo.err;
  EXPECT_THAT(demo.out, testing::StartsWith("\n== Running on gpurewind stand-in (not a GPU)\n"));
  EXPECT_THAT(demo.out, ContainsRegex("\nnone +async +oom"));
  EXPECT_THAT(demo.out, ContainsRegex("\n8 +async +fits"));
  EXPECT_THAT(demo.out, HasSubstr("run_ahead: finished"));
  EXPECT_THAT(test::ReadFile(folder_ / "demo.png"), testing::StartsWith("\x89PNG"));
}

TEST_F(Commands, ReplayFailsAtTheRequestWhereTheJobDid) {
  const CommandResult job = RecordRunAhead({});
  std::smatch step;
  ASSERT_TRUE(std::regex_search(job.err, step, std::regex("step (\\d+): out of memory")))
      << job.err;
  EXPECT_EQ(job.exit_code, 1);

  // A free that completes while the refusal is being recorded must not seem to have come first.
  const json job_tables =
      json::parse(test::RunCommand({BuildPath("tests/dump_trace"), trace_}).out)["processes"][0];
  const auto refused = [](const char* key, const json& value) {
    return [=](const json& row) { return row[key] == value; };
  };
  EXPECT_EQ(
      std::ranges::find_if(job_tables["memory"], refused("action", "OutOfMemory"))->at("time"),
      std::ranges::find_if(job_tables["calls"], refused("status", 2))->at("start").get<int64_t>() +
          1);

  const json replay = Json({"replay", trace_, "--max-inflight", "none,18"});
  EXPECT_EQ(replay["baseline_reproduced"], true) << replay["baseline_differences"];
  EXPECT_EQ(replay["runs"][0]["outcome"], "oom");
  EXPECT_EQ(replay["runs"][0]["max_inflight"], nullptr);
  // One request a step, by the job's own count.
  EXPECT_EQ(replay["runs"][0]["failed_allocation"], std::stoi(step[1]));
  EXPECT_EQ(replay["runs"][1]["outcome"], "fits");
  EXPECT_EQ(replay["runs"][1]["failed_allocation"], nullptr);
  EXPECT_EQ(replay["runs"][1]["devices"][0]["peak_in_flight"], 18);
}

TEST_F(Commands, EstimatedDeviceTimesStillShowThatALimitHelps) {
  ASSERT_EQ(RecordRunAhead({"--no-device-times"}).exit_code, 1);
  const json device = Json({"report", trace_})["devices"][0];
  EXPECT_EQ(device["estimated_operations"], device["kernels"]);
  // Estimates cannot place the last free to the millisecond, so the card is made smaller.
  const json runs =
      Json({"replay", trace_, "--max-inflight", "none,18", "--capacity", "25%"})["runs"];
  EXPECT_EQ(runs[0]["outcome"], "oom");
  EXPECT_EQ(runs[1]["outcome"], "fits");
}

TEST_F(Commands, ALimitOnOperationsCuresTheLiveJob) {
  ASSERT_EQ(RecordRunAhead({"--max-inflight", "18"}, {"--steps", "70"}).exit_code, 0);
  const json report = Json({"report", trace_});
  EXPECT_EQ(report["devices"][0]["peak_in_flight"], 18);
  EXPECT_GT(report["paced_waits"], 0);
  EXPECT_EQ(report["overdue_waits"], 0);
  EXPECT_EQ(report["lost_events"], 0);
  // A replay knows the limit that the job ran under, and can lift it.
  EXPECT_EQ(Json({"replay", trace_})["runs"][0]["max_inflight"], 18);
}

TEST_F(Commands, AWaitThatMetItsDeadlineIsNotRepeatedForEveryLaunch) {
  // Each kernel outlasts the deadline. The job then runs ahead, as it would with no limit.
  RecordRunAhead({"--max-inflight", "1", "--pace-deadline", "0.001"}, {"--steps", "20"});
  const json report = Json({"report", trace_});
  EXPECT_GT(report["overdue_waits"], 0);
  EXPECT_LT(report["overdue_waits"], 20 * 9 / 2);
}

TEST_F(Commands, ALimitOnBytesCuresTheLiveJob) {
  ASSERT_EQ(RecordRunAhead({"--max-inflight-bytes", "4GiB"}, {"--steps", "70"}).exit_code, 0);
  // Two batches of 1696 MiB may await; a third is freed and a fourth allocated before the next
  // wait.
  EXPECT_EQ(Json({"report", trace_})["devices"][0]["peak_reserved"], 4 * (int64_t{1696} << 20));
}

TEST_F(Commands, AStoredReplayIsATraceLikeAnyOther) {
  ASSERT_EQ(RecordRunAhead({}, {"--steps", "10"}).exit_code, 0);
  EXPECT_EQ(Json({"report", trace_})["verdict"]["kind"], "healthy");
  const std::string paced = folder_ / "paced.rewind";
  const json run = Json({"replay", trace_, "--max-inflight", "4", "-o", paced})["runs"][0];
  const json report = Json({"report", paced});
  EXPECT_EQ(report["devices"][0]["kernels"], 10 * 9);
  EXPECT_EQ(report["devices"][0]["peak_in_flight"], 4);
  EXPECT_EQ(report["devices"][0]["peak_reserved"], run["devices"][0]["peak_reserved"]);
  EXPECT_EQ(report["span_ns"], run["span_ns"]);
  EXPECT_EQ(Json({"replay", paced})["baseline_reproduced"], true);

  EXPECT_EQ(Gpurewind({"replay", trace_, "-o", trace_, "--force"}).exit_code, 2);
  const CommandResult again = Gpurewind({"replay", trace_, "-o", paced});
  EXPECT_EQ(again.exit_code, 1);
  EXPECT_THAT(again.err, HasSubstr("--force"));
}

TEST_F(Commands, ARealSaturatedQueueIsReportedReplayedAndViewed) {
  SKIP_WITHOUT_REAL_DATA();
  const std::string real = test::RealDataPath("kineto/v100-queue-saturated.json.gz");
  EXPECT_EQ(Json({"report", real})["devices"][0]["streams"],
            json::parse(R"([{"stream": 7, "peak_queued": 1022}])"));
  EXPECT_EQ(Json({"replay", real, "--max-inflight", "32", "-o",
                  trace_})["runs"][0]["devices"][0]["peak_in_flight"],
            32);
  EXPECT_EQ(Gpurewind({"view", real, trace_, "--screenshot", folder_ / "both.png"}).exit_code, 0);
}

TEST_F(Commands, WrongUsageExitsTwoAndUnusableInputOne) {
  for (const std::vector<std::string>& words :
       std::vector<std::vector<std::string>>{{},
                                             {"rewind"},
                                             {"report"},
                                             {"replay", "t", "--max-inflight", "0"},
                                             {"replay", "t", "--max-inflight", "8k"},
                                             {"replay", "t", "--capacity", "lots"},
                                             {"replay", "t", "--allocator", "tcmalloc"},
                                             {"replay", "t", "--max-inflight", "8,32", "-o", "out"},
                                             {"tune", "t", "--reuse", "never"}}) {
    const CommandResult result = Gpurewind(words);
    EXPECT_EQ(result.exit_code, 2) << testing::PrintToString(words);
    EXPECT_EQ(result.out, "");
  }
  for (const char* command : {"report", "replay", "tune"}) {
    const CommandResult result = Gpurewind({command, trace_});
    EXPECT_EQ(result.exit_code, 1);
    EXPECT_THAT(result.err, testing::MatchesRegex("gpurewind: [^\n]*run.rewind[^\n]*\n"));
  }
}

}  // namespace
}  // namespace gpurewind
