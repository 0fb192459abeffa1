// Runs `gpurewind view`, and measures what it draws.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/viewer/jobs.h"
#include "tests/viewer/view_fixture.h"

namespace gpurewind::viewer {
namespace {

using test::CommandResult;
using test::RealDataPath;
using test::WriteFile;
using ::testing::HasSubstr;
using ::testing::MatchesRegex;

constexpr char kOneLine[] = "gpurewind: [^\n]*\n";

// How tall the colour stands at `x`.
int HeightAt(const Picture& picture, int x, Color color) {
  return picture.Crop(x, 0, x + 1, picture.height).Find(color).pixels;
}

TEST_F(View, DrawsACrashAndItsReplayToTheSameScales) {
  const Picture picture = Screenshot({Save(CrashedJob(123'456'789'000)), Save(PacedJob(0))});
  ASSERT_EQ(picture.width, 1280);
  ASSERT_EQ(picture.height, 720);
  const Picture crashed = picture.Crop(0, 0, 640, 720);
  const Picture paced = picture.Crop(640, 0, 1280, 720);

  // Kernels run from 0 to 90 ms in both. The legend's sample is above the lane.
  const auto lane = [](const Picture& column) {
    const int bottom = column.Find(kLight.activities[0]).bottom;
    return column.Crop(0, bottom - 1, column.width, bottom).Find(kLight.activities[0]);
  };
  EXPECT_NEAR(lane(paced).width(), lane(crashed).width(), 1);
  const auto x_of = [&](const Picture& column, double milliseconds) {
    return static_cast<int>(lane(column).left + lane(column).width() * milliseconds / 90);
  };
  EXPECT_NEAR(crashed.FindLine(kLight.bad), x_of(crashed, 60), 2);
  EXPECT_NEAR(crashed.FindLine(kLight.ink), x_of(crashed, 100), 2);
  EXPECT_EQ(paced.Find(kLight.bad).pixels, 0);
  EXPECT_GT(paced.Find(kLight.good).pixels, 0);

  // At 43 ms the crash has 16 MiB live and 40 awaiting; the replay has the same 16 live.
  const int live = HeightAt(crashed, x_of(crashed, 43), kLight.live);
  ASSERT_GT(live, 30);
  EXPECT_NEAR(HeightAt(crashed, x_of(crashed, 43), kLight.awaiting), live * 40.0 / 16, 4);
  EXPECT_EQ(HeightAt(paced, x_of(paced, 43), kLight.live), live);
  // They have 3 and 2 operations in flight.
  EXPECT_NEAR(HeightAt(crashed, x_of(crashed, 43), kLight.in_flight) * 2.0 / 3,
              HeightAt(paced, x_of(paced, 43), kLight.in_flight), 4);
}

TEST_F(View, ShowsASpikeOfOneEvent) {
  Trace trace;
  Process& process = AddProcess(trace, 0);
  for (Time i = 0; i < 50'000; ++i) {
    // The cursor takes the highest, and would hide it.
    const int64_t bytes = (i == 30'000 ? 60 : i == 0 ? 61 : 1) * kMiB;
    AddMemory(process, i * kMillisecond, MemoryAction::Allocate, 1, bytes);
    AddMemory(process, i * kMillisecond + 1, MemoryAction::Free, 1, bytes);
  }
  const Picture picture = Screenshot({Save(trace), "--size", "1000x720"});
  const Patch all = picture.Find(kLight.live_edge);
  EXPECT_NEAR(picture.FindLine(kLight.live_edge), all.left + 0.6 * all.width(), 2);
  EXPECT_EQ(picture.Find(kLight.in_flight).pixels, 0) << "there is no queue to show";
}

TEST_F(View, NeverDrawsEstimatedTimesLikeMeasuredOnes) {
  EXPECT_GT(Screenshot({Save(CrashedJob(0))}).Find(kLight.activities[0]).pixels, 8000);
  EXPECT_LT(Screenshot({Save(CrashedJob(0, Timing::Estimated))}).Find(kLight.activities[0]).pixels,
            200);
}

TEST_F(View, ScalesForDenseDisplays) {
  const std::string trace = Save(CrashedJob(0));
  const Picture plain = Screenshot({trace, "--size", "801x600"});
  const Picture dense = Screenshot({trace, "--size", "1602x1200", "--scale", "2"});
  ASSERT_EQ(dense.width, 1602);
  EXPECT_NEAR(dense.FindLine(kLight.bad), 2 * plain.FindLine(kLight.bad), 3);
  EXPECT_NEAR(dense.Find(kLight.live).top, 2 * plain.Find(kLight.live).top, 3);
}

TEST_F(View, AnEmptyTraceGetsWordsAndNoPanels) {
  const Picture body = Screenshot({Save(Trace{})}).Crop(0, 200, 1280, 720);
  EXPECT_EQ(body.Find(kLight.panel).pixels, 0);
  EXPECT_GT(body.width * body.height - body.Find(kLight.page).pixels, 500);
}

TEST_F(View, DrawsRealTraces) {
  SKIP_WITHOUT_REAL_DATA();
  const Picture picture = Screenshot({RealDataPath("kineto/v100-queue-saturated.json.gz")});
  EXPECT_GT(picture.Find(kLight.in_flight).pixels, 1280 * 720 / 8) << "its queue is mostly full";
  EXPECT_EQ(picture.Find(kLight.live).pixels, 0);
}

TEST_F(View, DrawsAWhatIfOverTheRecordingInEitherTheme) {
  const std::string trace = Save(RunAheadJob());
  for (const auto& [theme, palette] : {std::pair("light", kLight), {"dark", kDark}}) {
    const Picture picture =
        Screenshot({trace, "--max-inflight", "1", "--theme", theme}).Crop(0, 0, 880, 720);
    // At the end 120 MiB were awaiting, and the replay has 40 reserved.
    const int x = picture.Find(palette.awaiting).right - 40;
    const Picture line = picture.Crop(x, 0, x + 1, 720);
    const Patch recorded = line.Find(palette.awaiting);
    const Patch replayed = line.Crop(0, recorded.top, 1, recorded.bottom).Find(palette.what_if);
    EXPECT_NEAR(replayed.top + 1, recorded.height() * 2.0 / 3, 3) << theme;
  }
}

TEST_F(View, ExplainsInOneLineWhatItCannotDo) {
  const std::string trace = Save(PacedJob(0));
  WriteFile(folder_ / "notes.txt", "not a trace");
  const std::tuple<Words, int, const char*> cases[] = {
      {{trace}, 1, "--screenshot"},
      {{trace, folder_ / "notes.txt", "--screenshot", folder_ / "a.png"}, 1, "notes.txt"},
      {{folder_ / "absent", "--screenshot", folder_ / "a.png"}, 1, "absent"},
      {{trace, "--screenshot", folder_ / "absent/a.png"}, 1, "cannot create"},
      {{Save(Trace{}), "--max-inflight", "8", "--screenshot", folder_ / "a.png"}, 1, "to replay"},
      {{trace, "--max-inflight", "0"}, 2, "--max-inflight"},
      {{trace, "--theme", "pink"}, 2, "--theme"},
      {{trace, "--size", "12x"}, 2, "--size"},
      {{trace, "--scale", "nan"}, 2, "--scale"}};
  for (const auto& [arguments, exit_code, words] : cases) {
    const CommandResult result = RunWithNoDisplay(arguments);
    EXPECT_EQ(result.exit_code, exit_code) << words;
    EXPECT_THAT(result.err, MatchesRegex(kOneLine));
    EXPECT_THAT(result.err, HasSubstr(words));
  }
  EXPECT_FALSE(std::filesystem::exists(folder_ / "a.png"));
}

}  // namespace
}  // namespace gpurewind::viewer
