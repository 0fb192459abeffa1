#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>
#include <random>

#include "tests/viewer/jobs.h"
#include "viewer/model/comparison.h"
#include "viewer/model/readout.h"
#include "viewer/model/ticks.h"

namespace gpurewind::test {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

// Beyond what a double holds exactly, as nanoseconds since 1970 are.
constexpr Time kEpoch = 1'700'000'000'123'456'789;

Timeline FirstDevice(const Trace& trace) { return BuildTimeline(trace, {&trace.processes[0], 0}); }

TimeWindow PixelAt(double milliseconds) {
  return {milliseconds * kMillisecond, (milliseconds + 0.1) * kMillisecond};
}

std::vector<std::string> Labels(const std::vector<Tick>& ticks) {
  std::vector<std::string> labels(ticks.size());
  std::ranges::transform(ticks, labels.begin(), &Tick::label);
  return labels;
}

TEST(Pyramid, AgreesWithLookingAtEveryPoint) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    Series series;
    Time time = 0;
    for (int left = random() % 1500; left > 0; --left) {
      time += random() % 3;
      series.Set(time, random() % 100'000);
    }
    const int pixels = 1 << random() % 4;
    const Time pixel_length = 1 + random() % 600;
    const Time start = static_cast<Time>(random() % 600) - 100;
    const std::vector<Extremes> samples = Pyramid(series).Sample(
        {static_cast<double>(start), static_cast<double>(start + pixels * pixel_length)}, pixels);

    for (int pixel = 0; pixel < pixels; ++pixel) {
      const Time from = start + pixel * pixel_length;
      std::vector<int64_t> seen = {0};
      for (size_t i = 0; i < series.times.size() && series.times[i] < from + pixel_length; ++i) {
        if (series.times[i] < from) seen.clear();
        seen.push_back(series.values[i]);
      }
      ASSERT_EQ(samples[pixel], (Extremes{std::ranges::min(seen), std::ranges::max(seen)}));
    }
  }
}

TEST(Pyramid, KeepsASpikeOfNoLengthAmongAMillionPoints) {
  Series series;
  for (Time time = 0; time < 1'000'000; ++time) {
    if (time == 654'321) series.Set(time, 999);
    series.Set(time, 1 + time % 2);
  }
  const std::vector<Extremes> samples = Pyramid(series).Sample({0, 1e6}, 100);
  for (int pixel = 0; pixel < 100; ++pixel) EXPECT_EQ(samples[pixel].high, pixel == 65 ? 999 : 2);
}

TEST(Lane, FoldsWhatIsThinnerThanAPixelAndLosesNothing) {
  std::vector<LaneItem> items;
  items.reserve(100'001);
  for (Index i = 0; i < 100'000; ++i) items.push_back({Time{i} * 4, Time{i} * 4 + 1, i});
  items.push_back({500'000, 900'000, 100'000});
  const std::vector<Slice> slices = Lane(items).Fold({0, 1e6}, 100);

  EXPECT_LE(slices.size(), 42);
  size_t count = 0;
  Time busy = 0;
  for (const Slice& slice : slices) {
    count += slice.count;
    busy += slice.busy;
    EXPECT_TRUE(slice.count == 1 || slice.end - slice.start <= 10'000);
  }
  EXPECT_EQ(count, 100'001);
  EXPECT_EQ(busy, 500'000);
  EXPECT_EQ(slices.back().row, 100'000);
}

TEST(Lane, ShowsTheLatestOfOverlappingItems) {
  std::mt19937 random(2);
  for (int round = 0; round < 200; ++round) {
    std::vector<LaneItem> items;
    Time start = 0;
    for (Index row = 0; row < 12; ++row) {
      start += 1 + random() % 8;
      items.push_back({start, start + static_cast<Time>(1 + random() % 25), row});
    }
    const Lane lane(items);
    for (Time time = 0; time < 130; ++time) {
      Index expected = kNoIndex;
      for (const LaneItem& item : items) {
        if (item.start <= time && time < item.end) expected = item.row;
      }
      const std::optional<Slice> found = lane.Find(time + 0.5, 0.1, 0.01);
      ASSERT_EQ(found ? found->row : kNoIndex, expected) << "round " << round << " at " << time;
    }
  }
}

TEST(TimeWindow, ZoomKeepsTheTimeUnderThePointer) {
  const TimeWindow whole{0, 1000};
  EXPECT_EQ(whole.Zoomed(0.25, 10, whole), (TimeWindow{225, 325}));
}

TEST(TimeWindow, StaysWithinTheTrace) {
  const TimeWindow whole{0, 1000};
  const TimeWindow part{100, 300};
  EXPECT_EQ(part.Panned(-5, whole), (TimeWindow{0, 200}));
  EXPECT_EQ(part.Panned(50, whole), (TimeWindow{800, 1000}));
  EXPECT_EQ(part.Zoomed(0.5, 0.01, whole), whole);
  EXPECT_EQ(part.Zoomed(0.5, 1e30, whole), (TimeWindow{195, 205}));
}

TEST(Ticks, UseHumanUnits) {
  EXPECT_THAT(Labels(TimeTicks({-1e6, 45e6}, 3)), ElementsAre("0", "20 ms", "40 ms"));
  EXPECT_THAT(Labels(TimeTicks({0, 1500e9}, 3)), ElementsAre("0", "10 min", "20 min"));
  EXPECT_THAT(Labels(TimeTicks({2'000'000'900, 2'000'003'100}, 3)),
              ElementsAre("2.000001 s", "2.000002 s", "2.000003 s"));
  EXPECT_THAT(Labels(ByteTicks(1600.0 * kMebibyte, 4)),
              ElementsAre("0", "512 MiB", "1 GiB", "1.5 GiB"));
  EXPECT_THAT(Labels(CountTicks(0, 1100, 3)), ElementsAre("0", "500", "1,000"));
  EXPECT_THAT(Labels(CountTicks(0, 1.2, 8)), ElementsAre("0", "1"));
}

TEST(Timeline, StacksAwaitingOnLiveWithNoFalseSpikeOrDip) {
  Trace trace;
  Process& process = AddProcess(trace, 0);
  AddMemory(process, kEpoch, MemoryAction::Allocate, 1, 100);
  AddMemory(process, kEpoch + 10, MemoryAction::FreeRequested, 1, 100);
  AddMemory(process, kEpoch + 20, MemoryAction::Allocate, 2, 30);
  AddMemory(process, kEpoch + 20, MemoryAction::Free, 2, 30);
  AddMemory(process, kEpoch + 30, MemoryAction::FreeCompleted, 1, 100);
  EXPECT_THAT(FirstDevice(trace).memory->held->Sample({5, 35}, 3),
              ElementsAre(Extremes{100, 100}, Extremes{100, 130}, Extremes{0, 100}));
}

TEST(Timeline, ShowsWhatWasHeldAtTheStartFromTheStart) {
  Trace trace;
  Process& process = AddProcess(trace, 0);
  AddKernel(trace, process, 1000, 1000, 2000);
  AddMemory(process, 1500, MemoryAction::Allocate, 1, 100).flags = Bit(MemoryFlag::HeldAtStart);
  AddMemory(process, 1500, MemoryAction::Allocate, 2, 30);
  const Timeline timeline = FirstDevice(trace);
  EXPECT_EQ(timeline.memory->live->At(0), 100);
  EXPECT_EQ(timeline.memory->live->At(500), 130);
}

TEST(Timeline, DrawsNoEstimatedWorkAfterTheProcessDied) {
  Trace trace = CrashedJob(kEpoch, Timing::Estimated);
  trace.processes[0].end = kEpoch + 70 * kMillisecond;
  const Timeline timeline = FirstDevice(trace);
  const std::vector<Slice> slices = timeline.lanes[0].lane.Fold({0, 1e9}, 1000);
  EXPECT_TRUE(timeline.has_estimates);
  EXPECT_EQ(slices.size(), 5);
  EXPECT_EQ(slices.back().end, 70 * kMillisecond);
}

TEST(Marks, TellFailuresFromAnswersAndRepeats) {
  Trace trace = CrashedJob(0);
  Process& process = trace.processes[0];
  const auto call = [&](const char* name, Time start, Time end, int32_t status) {
    process.calls.push_back(
        {.start = start, .end = end, .name = trace.names.Intern(name), .status = status});
  };
  call("cuEventQuery", 1, 2, 600);
  call("cuMemAlloc", 59 * kMillisecond, 61 * kMillisecond, 2);
  call("cuStreamSynchronize", 70 * kMillisecond, 71 * kMillisecond, 700);
  call("cuCtxSynchronize", 80 * kMillisecond, kNever, 0);
  trace.gaps.push_back({.start = 5, .count = 1234});
  Normalize(trace);

  const Marks marks = FirstDevice(trace).marks;
  const auto only = [&](MarkKind kind) {
    EXPECT_EQ(marks.Of(kind).size(), 1);
    return marks.Of(kind).at(0);
  };
  EXPECT_EQ(only(MarkKind::kOutOfMemory).start, 60 * kMillisecond);
  EXPECT_EQ(only(MarkKind::kDeath).label, "killed by SIGKILL");
  EXPECT_THAT(only(MarkKind::kFailedCall).detail, HasSubstr("CUDA_ERROR_ILLEGAL_ADDRESS"));
  EXPECT_EQ(only(MarkKind::kOpenCall).label, "cuCtxSynchronize never returned");
  EXPECT_EQ(only(MarkKind::kLoss).end, 100 * kMillisecond);
  EXPECT_EQ(only(MarkKind::kLoss).detail, "1,234 missing");
}

TEST(Readout, GivesTheValuesUnderThePointer) {
  const Trace trace = CrashedJob(kEpoch);
  const Timeline timeline = FirstDevice(trace);
  // By 41 ms five kernels were launched, three had started and two had finished.
  EXPECT_THAT(ReadQueue(timeline, PixelAt(41)).figures,
              ElementsAre(Figure{"in flight", "3"}, Figure{"queued on stream 7", "2"}));
  EXPECT_THAT(ReadMemory(timeline, PixelAt(41)).figures,
              ElementsAre(Figure{"live", "16.0 MiB"}, Figure{"awaiting", "40.0 MiB"},
                          Figure{"cached", "8.00 MiB"}, Figure{"reserved", "64.0 MiB"},
                          Figure{"capacity", "64.0 MiB"}));
  EXPECT_THAT(ReadMemory(timeline, PixelAt(39.95)).figures,
              Contains(Figure{"live", "16.0 MiB (up to 24.0 MiB here)"}));

  const Readout kernel = ReadLane(timeline, timeline.lanes[0], PixelAt(41)).value();
  EXPECT_EQ(kernel.title, "step(float*)");
  EXPECT_THAT(kernel.figures, Contains(Figure{"queued for", "10.0 ms"}));
  EXPECT_FALSE(ReadLane(timeline, timeline.lanes[0], PixelAt(95)));
  EXPECT_EQ(ReadMarks(timeline, PixelAt(60.1)).at(0).title, "out of memory");
  EXPECT_THAT(ReadMarks(timeline, PixelAt(41)), IsEmpty());
}

TEST(Summary, SaysHowEachRunEnded) {
  Trace crashed = CrashedJob(kEpoch);
  const auto outcome = [](const Trace& trace) {
    const Summary summary = Summarize(FirstDevice(trace));
    return std::pair(summary.outcome, summary.tone);
  };
  using ::testing::Pair;
  EXPECT_THAT(outcome(crashed), Pair("Out of memory at 60.0 ms; killed by SIGKILL", Tone::kBad));
  crashed.processes[0].signal.reset();
  crashed.processes[0].exit_code = 0;
  EXPECT_THAT(outcome(crashed),
              Pair("Exited with code 0 after 1 failed allocation", Tone::kNeutral));

  Trace paced = PacedJob(0);
  EXPECT_THAT(outcome(paced), Pair("Fits through the recorded end", Tone::kGood));
  EXPECT_THAT(Summarize(FirstDevice(paced)).settings,
              ElementsAre(Figure{"device", "Test GPU"}, Figure{"max in flight", "2"}));
  paced.facts.clear();
  EXPECT_THAT(outcome(paced), Pair("The trace does not say how the job ended", Tone::kNeutral));
}

TEST(Comparison, StartsEachTraceAtZeroOnSharedScales) {
  Comparison comparison;
  comparison.Add("paced", PacedJob(5));
  comparison.Add("crashed", CrashedJob(kEpoch));
  const std::vector<Column>& columns = comparison.columns();
  EXPECT_EQ(columns[0].timeline.extent.end, 90 * kMillisecond);
  EXPECT_EQ(columns[1].timeline.extent.end, 100 * kMillisecond);
  EXPECT_EQ(comparison.WindowOf(columns[0]), comparison.WindowOf(columns[1]));
  EXPECT_GT(comparison.WindowOf(columns[0]).end, 100 * kMillisecond);
  EXPECT_GT(comparison.scales().queue, 3);
  EXPECT_GT(comparison.scales().memory, (64 + 8) * kMebibyte) << "the failed request must show";
}

TEST(Comparison, OpensOnACrashThatALongReplayWouldDwarf) {
  Trace paced = PacedJob(0);
  AddKernel(paced, paced.processes[0], 90 * kMillisecond, 90 * kMillisecond, 5000 * kMillisecond);
  Comparison comparison;
  comparison.Add("crashed", CrashedJob(0));
  comparison.Add("paced", std::move(paced));
  const auto window = [&] { return comparison.WindowOf(comparison.columns()[0]); };
  EXPECT_NEAR(window().FractionOf(100 * kMillisecond), 0.75, 0.2);
  comparison.Fit();
  EXPECT_GT(window().end, 5000 * kMillisecond);
}

TEST(Comparison, LeavesADistantCapacityOffTheScale) {
  Trace trace = PacedJob(0);
  trace.processes[0].devices[0].total_memory = 80'000 * kMebibyte;
  Comparison comparison;
  comparison.Add("", std::move(trace));
  EXPECT_LT(comparison.scales().memory, 64 * kMebibyte);
}

TEST(Comparison, StretchesAnOrderOfEventsOverTheWholeAxis) {
  Trace untimed{.facts = {{kUntimedFact, "1"}}};
  Process& process = AddProcess(untimed, 0);
  for (int i = 0; i <= 10; ++i) AddMemory(process, i, MemoryAction::Allocate, i, 1);
  Comparison comparison;
  comparison.Add("untimed", std::move(untimed));
  comparison.Add("timed", CrashedJob(0));
  EXPECT_NEAR(comparison.WindowOf(comparison.columns()[0]).FractionOf(5), 0.5, 1e-9);
}

TEST(Comparison, OpensOnTheRankThatDiedFirstAndKeepsColumnsInStep) {
  Trace healthy;
  for (int rank = 0; rank < 4; ++rank) AddKernel(healthy, AddProcess(healthy, rank), 0, 1, 2);
  Trace failed = healthy;
  failed.processes[1].signal = SIGTERM;
  failed.processes[1].end = 20;
  failed.processes[2].signal = SIGSEGV;
  failed.processes[2].end = 10;

  Comparison comparison;
  comparison.Add("failed", failed);
  comparison.Add("healthy", healthy);
  const std::vector<Column>& columns = comparison.columns();
  EXPECT_EQ(columns[0].choices[columns[0].chosen].label, "rank 2, GPU 0: killed by SIGSEGV");
  EXPECT_EQ(columns[1].timeline.subject.process->rank, 2);
  comparison.Choose(1, 3);
  EXPECT_EQ(columns[0].timeline.subject.process->rank, 3);
}

TEST(Comparison, GivesNoRoomToPanelsWithoutData) {
  Comparison comparison;
  comparison.Add("empty", Trace{});
  EXPECT_TRUE(comparison.columns()[0].timeline.empty());
  EXPECT_EQ(comparison.scales().queue, 0);

  Trace kernels;
  AddKernel(kernels, AddProcess(kernels, 0), 0, 1, 2);
  comparison.Add("kernels", std::move(kernels));
  EXPECT_GT(comparison.scales().queue, 0);
  EXPECT_EQ(comparison.scales().memory, 0);
}

}  // namespace
}  // namespace gpurewind::test
