#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "base/lists/host_evidence.h"
#include "tests/viewer/jobs.h"
#include "viewer/model/details.h"
#include "viewer/model/queries.h"
#include "viewer/model/ticks.h"

namespace gpurewind::viewer {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::IsSupersetOf;

Timeline FirstDevice(const Trace& trace) {
  return BuildTimeline(trace, ClockOf(trace), {&trace.processes[0], 0});
}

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
    const Pyramid pyramid(series);
    const auto window = [](Time from, Time to) {
      return TimeWindow{static_cast<double>(from), static_cast<double>(to)};
    };
    const std::vector<Extremes> samples =
        pyramid.Sample(window(start, start + pixels * pixel_length), pixels);

    for (int pixel = 0; pixel < pixels; ++pixel) {
      const Time from = start + pixel * pixel_length;
      std::vector<int64_t> seen = {0};
      for (size_t i = 0; i < series.times.size() && series.times[i] < from + pixel_length; ++i) {
        if (series.times[i] < from) seen.clear();
        seen.push_back(series.values[i]);
      }
      const Extremes exact{std::ranges::min(seen), std::ranges::max(seen)};
      ASSERT_EQ(pyramid.Over(window(from, from + pixel_length)), exact);
      // Drawing may move a value into the next pixel, but loses none and invents none.
      const std::span near(samples.begin() + std::max(pixel - 1, 0),
                           samples.begin() + std::min(pixel + 2, pixels));
      ASSERT_GE(std::ranges::max(near, {}, &Extremes::high).high, exact.high);
      ASSERT_LE(std::ranges::min(near, {}, &Extremes::low).low, exact.low);
      const Extremes around = pyramid.Over(window(from - pixel_length, from + 2 * pixel_length));
      ASSERT_LE(samples[pixel].high, around.high);
      ASSERT_GE(samples[pixel].low, around.low);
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

  EXPECT_LE(slices.size(), 2 * 40 + 1);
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
  EXPECT_THAT(Labels(ByteTicks(1600.0 * kMiB, 4)), ElementsAre("0", "512 MiB", "1 GiB", "1.5 GiB"));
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
  const std::vector<Slice> slices = timeline.streams.tracks[0].lane.Fold({0, 1e9}, 1000);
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
  EXPECT_EQ(only(MarkKind::kDeath).label, "killed by SIGABRT");
  EXPECT_THAT(only(MarkKind::kFailedCall).detail, HasSubstr("CUDA_ERROR_ILLEGAL_ADDRESS"));
  EXPECT_EQ(only(MarkKind::kOpenCall).label, "cuCtxSynchronize never returned");
  EXPECT_EQ(only(MarkKind::kLoss).end, 100 * kMillisecond);
  EXPECT_EQ(only(MarkKind::kLoss).detail, "1,234 missing");
}

TEST(Readout, GivesTheValuesUnderThePointer) {
  const Trace trace = CrashedJob(kEpoch);
  const Timeline timeline = FirstDevice(trace);
  // By 41 ms five kernels were launched, three had started and two had finished.
  EXPECT_THAT(ReadQueue(timeline, PixelAt(41)).fields,
              ElementsAre(Field{"in flight", "3"}, Field{"queued on stream 7", "2"}));
  EXPECT_THAT(ReadMemory(timeline, PixelAt(41)).fields,
              ElementsAre(Field{"live", "16.0 MiB"}, Field{"awaiting", "40.0 MiB"},
                          Field{"cached", "8.00 MiB"}, Field{"reserved", "64.0 MiB"},
                          Field{"capacity", "64.0 MiB"}));
  EXPECT_THAT(ReadMemory(timeline, PixelAt(39.95)).fields,
              Contains(Field{"live", "16.0 MiB (up to 24.0 MiB here)"}));

  const Lane& lane = timeline.streams.tracks[0].lane;
  const Readout kernel = ReadSlice(timeline, Near(lane, PixelAt(41)).value(), PixelAt(41));
  EXPECT_EQ(kernel.title, "step(float*)");
  EXPECT_THAT(kernel.fields, Contains(Field{"queue wait", "10.0 ms"}));
  EXPECT_FALSE(Near(lane, PixelAt(95)));
  EXPECT_EQ(ReadMarks(timeline, PixelAt(60.1)).at(0).title, "out of memory");
  EXPECT_THAT(ReadMarks(timeline, PixelAt(41)), IsEmpty());
}

TEST(Levels, StackWhatIsOutsideTheAllocatorAndFollowTheHost) {
  Trace trace = RunAheadJob();
  Names& names = trace.names;
  trace.processes[0].devices[0].uuid = names.Intern("GPU-1");
  const auto reading = [&](const char* name, int64_t mebibytes, const char* subject, int32_t pid) {
    return Reading{10 * kMillisecond, mebibytes * kMiB, names.Intern(name), names.Intern(subject),
                   pid};
  };
  trace.sessions.emplace_back().readings = {
      reading(host::kDeviceUsed, 150, "GPU-1", 0), reading(host::kProportionalMemory, 300, "", 100),
      reading(host::kProportionalMemory, 500, "", 101), reading(host::kHostTotal, 4096, "", 0),
      reading(host::kCgroupLimit, 900, "/job", 0)};
  const Timeline timeline = FirstDevice(trace);
  EXPECT_THAT(ReadMemory(timeline, PixelAt(20)).fields,
              Contains(Field{"outside the allocator", "30.0 MiB"}));
  EXPECT_THAT(ReadHostMemory(timeline, PixelAt(20)).fields,
              ElementsAre(Field{"all processes", "800 MiB"}, Field{"this process", "300 MiB"},
                          Field{"cgroup limit", "900 MiB"}));
}

TEST(Details, GiveAKernelsLaunchWaitAndLine) {
  const Trace trace = RunAheadJob();
  const Timeline timeline = FirstDevice(trace);
  // The fourth was launched at 3 ms, and ran from 45 to 60.
  const Item kernel = ItemOf(Near(timeline.streams.tracks[0].lane, PixelAt(50)).value());
  const Readout details = ReadItem(timeline, kernel);
  EXPECT_EQ(details.title, "step");
  EXPECT_THAT(details.fields,
              IsSupersetOf({Field{"queue wait", "42.0 ms"}, Field{"launched at", "3.000 ms"},
                            Field{"launched by", "cuLaunchKernel"}}));
  EXPECT_THAT(details.stack, ElementsAre("train.py:20 in main"));
  const Item launch = PartnerOf(timeline, kernel).value();
  EXPECT_EQ(launch, (Item{Table::kCalls, 3}));
  EXPECT_EQ(PartnerOf(timeline, launch), kernel);
}

TEST(Statistics, CountOnlyWhatLiesWithinTheRange) {
  Trace trace = RunAheadJob();
  trace.processes[0].calls.push_back({.start = 6 * kMillisecond + 10,
                                      .end = 30 * kMillisecond + 10,
                                      .kind = CallKind::EventSynchronize});
  const Statistics found = StatisticsOf(FirstDevice(trace), {10 * kMillisecond, 50 * kMillisecond});
  EXPECT_THAT(found.readout.fields,
              IsSupersetOf({Field{"operations", "4"}, Field{"stream 7 busy", "40.0 ms (100%)"},
                            Field{"thread 100 blocked", "20.0 ms (50%)"},
                            Field{"peak in flight", "6"}, Field{"allocations", "0"}}));
  ASSERT_EQ(found.operations.size(), 2);
  for (const NameTotal& total : found.operations) EXPECT_EQ(total.total, 20 * kMillisecond);
}

TEST(Search, MatchesNamesAndPythonLinesInEitherCase) {
  const Trace trace = RunAheadJob();
  const Timeline timeline = FirstDevice(trace);
  EXPECT_THAT(Search(timeline, "UPLO").items,
              ElementsAre(Item{Table::kOperations, 0}, Item{Table::kOperations, 2},
                          Item{Table::kOperations, 4}));
  EXPECT_EQ(Search(timeline, "train.py:20").items.size(), 6) << "three launches and their kernels";
  EXPECT_THAT(Search(timeline, "absent").items, IsEmpty());
}

}  // namespace
}  // namespace gpurewind::viewer
