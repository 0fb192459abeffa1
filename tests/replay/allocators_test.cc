// Expected sizes follow from each allocator's documentation and source.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "replay/allocators/torch_settings.h"
#include "replay/sim/simulation.h"
#include "tests/support/job_builder.h"

namespace gpurewind {
namespace {

using testing::Contains;
using testing::HasSubstr;

class Model : public testing::Test {
 protected:
  uint64_t Allocate(int64_t bytes, Index stream = 0) {
    job_.Memory(MemoryAction::Allocate, ++now_, ++address_, bytes, stream);
    return address_;
  }
  void Free(uint64_t address, Index stream = 0) {
    job_.Memory(MemoryAction::Free, ++now_, address, kUnknownSize, stream);
  }

  replay::MemoryTotals Totals(std::string_view allocator, int64_t capacity = 1024 * kMiB) {
    trace_.processes = {job_.process};
    Normalize(trace_);
    const replay::Settings settings{.allocator = *replay::ParseAllocator(allocator),
                                    .capacity = capacity,
                                    .host_capacity = capacity};
    return replay::Simulate(replay::MakePlan(trace_), settings, replay::Keep::kTotals)
        .memory.at(0)
        .totals;
  }

  Trace trace_;
  test::JobBuilder job_{trace_, 2};
  Time now_ = 0;
  uint64_t address_ = 0;
};

TEST_F(Model, BfcTakesThreeQuartersOfTheCardOrGrowsByDoubling) {
  Allocate(1 * kMiB);
  Allocate(3 * kMiB);
  Allocate(3 * kMiB);
  EXPECT_EQ(Totals("bfc").peak_reserved, 768 * kMiB);
  // Regions of 2, 4 and 8 MiB. The second is not split, since less than half would be left.
  EXPECT_EQ(Totals("bfc:preallocate:False").peak_reserved, 14 * kMiB);
  EXPECT_EQ(Totals("bfc:preallocate:False").peak_allocated, 8 * kMiB);
  EXPECT_EQ(Totals("bfc:fraction:0.5", 12 * kMiB).failed_allocation, 2);
}

// The figures are those of tsl::BFCAllocator in TensorFlow 2.22, given these same requests, a limit
// of three quarters of the card, no retries, and a sub-allocator that hands out rising addresses.
TEST_F(Model, BfcGivesTheFiguresOfTensorFlowsOwn) {
  struct Row {
    uint32_t seed;
    int64_t card_mib;
    bool preallocates;
    int64_t peak_allocated;
    int64_t peak_reserved;
    int64_t regions;
    int64_t failed_request;
  };
  constexpr Row kRows[] = {
      {1, 1536, true, 912616704, 1207959552, 1, 54},
      {1, 1536, false, 964681472, 1107296256, 6, 108},
      {1, 4096, true, 1877034752, 3221225472, 1, -1},
      {1, 4096, false, 2049147136, 3221225472, 8, -1},
      {2, 1536, true, 1147290112, 1207959552, 1, 139},
      {2, 1536, false, 980403456, 1075838976, 5, 119},
      {2, 4096, true, 1713194496, 3221225472, 1, -1},
      {2, 4096, false, 1694155264, 2149580800, 6, -1},
  };
  for (const Row& row : kRows) {
    job_.process.memory.clear();
    std::mt19937 random(row.seed);
    std::vector<uint64_t> live;
    for (int i = 0; i < 4000; ++i) {
      if (random() % 80 < live.size()) {
        const auto chosen = live.begin() + random() % live.size();
        Free(*chosen);
        live.erase(chosen);
      } else {
        const int64_t least = int64_t{100} << random() % 21;
        live.push_back(Allocate(least + random() % least));
      }
    }
    const replay::MemoryTotals totals =
        Totals(row.preallocates ? "bfc" : "bfc:preallocate:False", row.card_mib * kMiB);
    EXPECT_EQ(std::tuple(totals.peak_allocated, totals.peak_reserved, totals.driver_allocations,
                         totals.failed_allocation.value_or(-1)),
              std::tuple(row.peak_allocated, row.peak_reserved, row.regions, row.failed_request));
  }
}

TEST_F(Model, ThePoolServesAStreamFromItsOwnFreesFirst) {
  job_.layer = MemoryLayer::Pool;
  job_.Memory(MemoryAction::Allocate, 0, 1, 32 * kMiB, 0);
  job_.Memory(MemoryAction::Allocate, 1, 2, 32 * kMiB, 1);
  job_.Memory(MemoryAction::FreeRequested, 2, 2, 32 * kMiB, 1);
  job_.Launch(0, 3, 8, 1000);
  job_.Memory(MemoryAction::FreeRequested, 5, 1, 32 * kMiB, 0);
  job_.Memory(MemoryAction::Allocate, 6, 1, 32 * kMiB, 0);
  job_.Memory(MemoryAction::Allocate, 7, 2, 32 * kMiB, 1);
  EXPECT_EQ(Totals("async").peak_reserved, 64 * kMiB);
}

TEST_F(Model, CupyKeepsAnArenaForEachStreamAndFlushesWhenFull) {
  Free(Allocate(10 * kMiB + 1));
  Allocate(4 * kMiB, 1);
  EXPECT_EQ(Totals("cupy").peak_reserved, 14 * kMiB + 512);
  EXPECT_EQ(Totals("cupy", 12 * kMiB).retries, 1);
  EXPECT_EQ(Totals("cupy", 12 * kMiB).failed_allocation, std::nullopt);
}

TEST_F(Model, ThePoolGivesMemoryBackAtASynchronisationDownToItsThreshold) {
  Free(Allocate(40 * kMiB));
  job_.AddCall(CallKind::DeviceSynchronize, 5, 6);
  now_ = 10;
  Allocate(40 * kMiB);
  EXPECT_EQ(Totals("async").peak_reserved, 64 * kMiB);
  EXPECT_EQ(Totals("async").driver_allocations, 2);
  EXPECT_EQ(Totals("async:release_threshold:64M").driver_allocations, 1);
  EXPECT_EQ(Totals("torch:backend:cudaMallocAsync").driver_allocations, 1);
}

TEST_F(Model, ThePoolReusesAcrossStreamsAlongEventDependencies) {
  job_.layer = MemoryLayer::Pool;
  job_.Memory(MemoryAction::Allocate, 0, 1, 32 * kMiB, 0);
  job_.Launch(0, 1, 5, 1000);
  job_.Memory(MemoryAction::FreeRequested, 3, 1, 32 * kMiB, 0);
  job_.AddCall(CallKind::EventRecord, 4, 5, 0, 77);
  job_.AddCall(CallKind::StreamWaitEvent, 6, 7, 1, 77);
  job_.Launch(1, 8, 1000, 1100);
  job_.Memory(MemoryAction::Allocate, 10, 2, 32 * kMiB, 1);
  EXPECT_EQ(Totals("async").peak_reserved, 32 * kMiB);
  EXPECT_EQ(Totals("async:follow_event_dependencies:False").peak_reserved, 64 * kMiB);
}

TEST_F(Model, PinnedBlocksArePowersOfTwoAndServeOnlyTheirOwnSize) {
  job_.layer = MemoryLayer::FrameworkPinned;
  Free(Allocate(5 * kMiB));
  Free(Allocate(7 * kMiB));
  Allocate(3 * kMiB);
  EXPECT_EQ(Totals("torch").peak_reserved, 12 * kMiB);
  EXPECT_EQ(Totals("torch", 10 * kMiB).failed_allocation, 2);
}

TEST(TorchSettings, RoundsAsPyTorchsManualSays) {
  EXPECT_EQ(replay::ParseTorchSettings("")->Round(1200), 1536);
  EXPECT_EQ(replay::ParseTorchSettings("roundup_power2_divisions:4")->Round(1200 * kMiB),
            1280 * kMiB);
  const replay::TorchSettings listed =
      *replay::ParseTorchSettings("roundup_power2_divisions:[256:1,512:2,1024:4,>:8]");
  EXPECT_EQ(listed.Round(600 * kMiB), 768 * kMiB);
  EXPECT_EQ(listed.Round(2100 * kMiB), 2304 * kMiB);
}

TEST(AllocatorNames, MistakesGetTheNearestAndNothingIsIgnored) {
  const auto error = [](const char* text) {
    return replay::ParseAllocator(text).status().message();
  };
  EXPECT_THAT(error("troch"), HasSubstr("did you mean torch?"));
  EXPECT_THAT(error("torch:expandable_segment:True"),
              HasSubstr("did you mean expandable_segments?"));
  EXPECT_THAT(error("torch:max_split_size_mb:8"), HasSubstr("at least 20"));
  EXPECT_THAT(error("torch:roundup_power2_divisions:3"), HasSubstr("powers of two"));
  EXPECT_THAT(error("direct:fast:True"), HasSubstr("takes none"));
  EXPECT_THAT(replay::ParseAllocator("torch:pinned_num_register_threads:8")->caveats,
              Contains("pinned_num_register_threads is not modelled"));
}

}  // namespace
}  // namespace gpurewind
