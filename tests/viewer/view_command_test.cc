// Runs `gpurewind view`, and measures what it draws.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <csignal>
#include <functional>
#include <sstream>
#include <thread>

#include "replay/native/native.h"
#include "tests/support/run_command.h"
#include "tests/viewer/jobs.h"
#include "tests/viewer/picture.h"

namespace gpurewind::test {
namespace {

using ::testing::HasSubstr;
using ::testing::MatchesRegex;
using Words = std::vector<std::string>;

constexpr char kOneLine[] = "gpurewind: [^\n]*\n";

class View : public ::testing::Test {
 protected:
  std::string Save(const Trace& trace) {
    const std::filesystem::path path = folder_ / (std::to_string(++saved_) + ".rewind");
    EXPECT_TRUE(WriteNative(trace, path, false).ok());
    return path;
  }

  static Words Command(Words arguments) {
    arguments.insert(arguments.begin(), {BuildPath("bin/gpurewind"), "view"});
    return arguments;
  }

  static CommandResult RunWithNoDisplay(const Words& arguments) {
    return RunCommand(Command(arguments), {"DISPLAY", "WAYLAND_DISPLAY"});
  }

  Picture Screenshot(Words arguments) {
    arguments.insert(arguments.end(), {"--screenshot", folder_ / "shot.png"});
    const CommandResult result = RunWithNoDisplay(arguments);
    EXPECT_EQ(result.exit_code, 0) << result.err;
    return Picture::FromPng(folder_ / "shot.png");
  }

  ScratchFolder folder_;
  int saved_ = 0;
};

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
    const int bottom = column.Find(kPalette.work[0]).bottom;
    return column.Crop(0, bottom - 1, column.width, bottom).Find(kPalette.work[0]);
  };
  EXPECT_NEAR(lane(paced).width(), lane(crashed).width(), 1);
  const auto x_of = [&](const Picture& column, double milliseconds) {
    return static_cast<int>(lane(column).left + lane(column).width() * milliseconds / 90);
  };
  EXPECT_NEAR(crashed.FindLine(kPalette.bad), x_of(crashed, 60), 2);
  EXPECT_NEAR(crashed.FindLine(kPalette.ink), x_of(crashed, 100), 2);
  EXPECT_EQ(paced.Find(kPalette.bad).pixels, 0);
  EXPECT_GT(paced.Find(kPalette.good).pixels, 0);

  // At 43 ms the crash has 16 MiB live and 40 awaiting; the replay has the same 16 live.
  const int live = HeightAt(crashed, x_of(crashed, 43), kPalette.live);
  ASSERT_GT(live, 30);
  EXPECT_NEAR(HeightAt(crashed, x_of(crashed, 43), kPalette.awaiting), live * 40.0 / 16, 4);
  EXPECT_EQ(HeightAt(paced, x_of(paced, 43), kPalette.live), live);
  // They have 3 and 2 operations in flight.
  EXPECT_NEAR(HeightAt(crashed, x_of(crashed, 43), kPalette.in_flight) * 2.0 / 3,
              HeightAt(paced, x_of(paced, 43), kPalette.in_flight), 4);
}

TEST_F(View, ShowsASpikeOfOneEvent) {
  Trace trace;
  Process& process = AddProcess(trace, 0);
  for (Time i = 0; i < 50'000; ++i) {
    const int64_t bytes = i == 30'000 ? 60 * kMebibyte : kMebibyte;
    AddMemory(process, i * kMillisecond, MemoryAction::Allocate, 1, bytes);
    AddMemory(process, i * kMillisecond + 1, MemoryAction::Free, 1, bytes);
  }
  const Picture picture = Screenshot({Save(trace)});
  const Patch all = picture.Find(kPalette.live_edge);
  EXPECT_NEAR(picture.FindLine(kPalette.live_edge), all.left + 0.6 * all.width(), 2);
  EXPECT_EQ(picture.Find(kPalette.in_flight).pixels, 0) << "there is no queue to show";
}

TEST_F(View, NeverDrawsEstimatedTimesLikeMeasuredOnes) {
  EXPECT_GT(Screenshot({Save(CrashedJob(0))}).Find(kPalette.work[0]).pixels, 10'000);
  EXPECT_LT(Screenshot({Save(CrashedJob(0, Timing::Estimated))}).Find(kPalette.work[0]).pixels,
            200);
}

TEST_F(View, ScalesForDenseDisplays) {
  const std::string trace = Save(CrashedJob(0));
  const Picture plain = Screenshot({trace, "--size", "801x600"});
  const Picture dense = Screenshot({trace, "--size", "1602x1200", "--scale", "2"});
  ASSERT_EQ(dense.width, 1602);
  EXPECT_NEAR(dense.FindLine(kPalette.bad), 2 * plain.FindLine(kPalette.bad), 3);
  EXPECT_NEAR(dense.Find(kPalette.live).top, 2 * plain.Find(kPalette.live).top, 3);
}

TEST_F(View, AnEmptyTraceGetsWordsAndNoPanels) {
  const Picture body = Screenshot({Save(Trace{})}).Crop(0, 200, 1280, 720);
  EXPECT_EQ(body.Find(kPalette.panel).pixels, 0);
  EXPECT_GT(body.width * body.height - body.Find(kPalette.page).pixels, 500);
}

TEST_F(View, DrawsRealTraces) {
  SKIP_WITHOUT_REAL_DATA();
  const Picture picture = Screenshot({RealDataPath("kineto/v100-queue-saturated.json.gz")});
  EXPECT_GT(picture.Find(kPalette.in_flight).pixels, 1280 * 720 / 3) << "its queue is mostly full";
  EXPECT_EQ(picture.Find(kPalette.live).pixels, 0);
}

TEST_F(View, ExplainsInOneLineWhatItCannotDo) {
  const std::string trace = Save(PacedJob(0));
  WriteFile(folder_ / "notes.txt", "not a trace");
  const std::tuple<Words, int, const char*> cases[] = {
      {{trace}, 1, "--screenshot"},
      {{trace, folder_ / "notes.txt", "--screenshot", folder_ / "a.png"}, 1, "notes.txt"},
      {{folder_ / "absent", "--screenshot", folder_ / "a.png"}, 1, "absent"},
      {{trace, "--screenshot", folder_ / "absent/a.png"}, 1, "cannot write"},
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

bool Eventually(const std::function<bool()>& condition, int milliseconds_between = 50) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds_between));
  }
  return true;
}

// The real window, filling a virtual display of its own.
class Window : public View {
 protected:
  void SetUp() override {
    if (RunCommand({"sh", "-c", "command -v Xvfb && command -v xdotool"}).exit_code != 0) {
      GTEST_SKIP() << "needs Xvfb and xdotool";
    }
    server_.emplace(Words{"Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset", "-nocursor",
                          "-screen", "0", "1000x600x24", "-fbdir", folder_.path()});
    ASSERT_TRUE(Eventually([&] { return server_->OutputSoFar().ends_with('\n'); }));
    display_ = "DISPLAY=:" + std::to_string(std::stoi(server_->OutputSoFar()));
  }

  // A killed server would leave its socket behind.
  void TearDown() override {
    viewer_.reset();
    if (!server_) return;
    kill(server_->pid(), SIGTERM);
    server_->Wait();
  }

  void Open(const Trace& trace) {
    Send({"mousemove", "0", "0"});
    viewer_.emplace(Command({Save(trace), "--size", "1000x600"}),
                    Words{display_, "WAYLAND_DISPLAY"});
    ASSERT_TRUE(Eventually([&] { return LineX(kPalette.bad) >= 0; }));
  }

  void Send(Words events) {
    events.insert(events.begin(), "xdotool");
    const CommandResult result = RunCommand(events, {display_});
    ASSERT_EQ(result.exit_code, 0) << result.err;
  }

  Picture Now() const { return Picture::FromXvfb(folder_ / "Xvfb_screen0"); }
  int LineX(Color color) const { return Now().FindLine(color); }
  bool LineComesTo(Color color, double x) const {
    return Eventually([&] { return std::abs(LineX(color) - x) <= 3; });
  }

  Words ProcessStat() const {
    std::istringstream stat(ReadFile("/proc/" + std::to_string(viewer_->pid()) + "/stat"));
    return {std::istream_iterator<std::string>(stat), {}};
  }
  std::string CpuTime() const { return ProcessStat().at(13) + " " + ProcessStat().at(14); }

  std::optional<RunningCommand> server_;
  std::optional<RunningCommand> viewer_;
  std::string display_;
};

TEST_F(Window, ZoomsAtThePointerDragsFitsAndQuits) {
  ASSERT_NO_FATAL_FAILURE(Open(CrashedJob(0)));
  const int fitted = LineX(kPalette.bad);

  // Each notch magnifies by a quarter. The pointer ends on the margin, where it has no tooltip.
  Send({"mousemove", std::to_string(fitted - 128), "300", "click", "--repeat", "3", "4",
        "mousemove", "5", "300"});
  const double zoomed = fitted - 128 + 128 * 1.25 * 1.25 * 1.25;
  ASSERT_TRUE(LineComesTo(kPalette.bad, zoomed)) << LineX(kPalette.bad);

  Send({"mousemove", "500", "300", "mousedown", "1", "mousemove", "420", "310", "mousemove", "300",
        "310", "mouseup", "1", "mousemove", "5", "300"});
  ASSERT_TRUE(LineComesTo(kPalette.bad, zoomed - 200)) << LineX(kPalette.bad);

  Send({"key", "f"});
  ASSERT_TRUE(LineComesTo(kPalette.bad, fitted)) << LineX(kPalette.bad);

  Send({"mousemove", std::to_string(fitted + 100), "300", "key", "w", "mousemove", "5", "300"});
  ASSERT_TRUE(LineComesTo(kPalette.bad, fitted - 25)) << LineX(kPalette.bad);

  Send({"key", "ctrl+q"});
  ASSERT_TRUE(Eventually([&] { return ProcessStat().at(2) == "Z"; }));
  const CommandResult result = viewer_->Wait();
  EXPECT_EQ(result.exit_code, 0) << result.err;
}

TEST_F(Window, ShowsATooltipAndThenRests) {
  ASSERT_NO_FATAL_FAILURE(Open(CrashedJob(0)));
  const Patch awaiting = Now().Find(kPalette.awaiting);
  Send({"mousemove", "700", std::to_string(awaiting.bottom - 60)});
  EXPECT_TRUE(
      Eventually([&] { return Now().Find(kPalette.awaiting).pixels < awaiting.pixels - 3000; }));

  std::string before;
  EXPECT_TRUE(Eventually([&] { return std::exchange(before, CpuTime()) == before; }, 1000));
}

TEST_F(Window, TheChooserSwitchesRank) {
  Trace trace = CrashedJob(0);
  AddKernel(trace, AddProcess(trace, 1), 0, 0, 100 * kMillisecond);
  ASSERT_NO_FATAL_FAILURE(Open(trace));
  const Picture closed = Now().Crop(800, 45, 960, 90);
  Send({"mousemove", "850", "30", "click", "1"});
  ASSERT_TRUE(Eventually([&] { return Now().Crop(800, 45, 960, 90) != closed; }));
  Send({"mousemove", "850", "80", "click", "1"});
  EXPECT_TRUE(Eventually([&] {
    const Picture picture = Now();
    return picture.Find(kPalette.bad).pixels == 0 && picture.Find(kPalette.in_flight).pixels > 1000;
  }));
}

}  // namespace
}  // namespace gpurewind::test
