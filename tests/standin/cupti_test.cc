// The expected behaviour is that described in cupti_activity.h and cupti_callbacks.h.

#include <cupti.h>

#include <algorithm>
#include <array>
#include <mutex>

#include "tests/standin/device_fixture.h"

namespace gpurewind::test {
namespace {

std::mutex mutex;
std::vector<CUpti_ActivityKernel11> kernels;
std::vector<CUpti_ActivityMemset4> memsets;
std::vector<std::pair<std::string, uint32_t>> launches;
size_t records_per_buffer = 0;

void GiveBuffer(uint8_t** buffer, size_t* size, size_t* max_records) {
  *size = 4096;
  *buffer = new uint8_t[*size];
  *max_records = records_per_buffer;
}

void TakeBuffer(CUcontext, uint32_t, uint8_t* buffer, size_t, size_t valid_bytes) {
  const std::lock_guard lock(mutex);
  for (CUpti_Activity* record = nullptr;
       !cuptiActivityGetNextRecord(buffer, valid_bytes, &record);) {
    if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
      memsets.push_back(*reinterpret_cast<CUpti_ActivityMemset4*>(record));
    } else {
      kernels.push_back(*reinterpret_cast<CUpti_ActivityKernel11*>(record));
    }
  }
  delete[] buffer;
}

void NoteLaunch(void*, CUpti_CallbackDomain, CUpti_CallbackId, const void* raw) {
  const auto& call = *static_cast<const CUpti_CallbackData*>(raw);
  if (call.callbackSite != CUPTI_API_ENTER) return;
  const unsigned blocks = static_cast<const cuLaunchKernel_params*>(call.functionParams)->gridDimX;
  launches.emplace_back(call.symbolName + (" x" + std::to_string(blocks)), call.correlationId);
}

uint64_t TripleSpeedClock() {
  return 3 * std::chrono::steady_clock::now().time_since_epoch().count();
}

class StandinCupti : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    kernels.clear();
    records_per_buffer = 0;
    ASSERT_OK(cuptiActivityRegisterTimestampCallback(TripleSpeedClock));
    ASSERT_OK(cuptiActivityRegisterCallbacks(GiveBuffer, TakeBuffer));
    ASSERT_OK(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
  }

  void TearDown() override {
    EXPECT_OK(cuptiFinalize());
    DeviceTest::TearDown();
  }
};

TEST_F(StandinCupti, RecordsJoinTheirCallsAndUseTheClientsClock) {
  CUpti_SubscriberHandle subscriber = nullptr;
  CUpti_SubscriberHandle second = nullptr;
  ASSERT_OK(cuptiSubscribe(&subscriber, NoteLaunch, nullptr));
  EXPECT_EQ(cuptiSubscribe(&second, NoteLaunch, nullptr),
            CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
  ASSERT_OK(cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API,
                                CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel));
  ASSERT_OK(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMSET));
  CUdeviceptr memory = 0;
  ASSERT_OK(cuMemAlloc(&memory, 64));
  const uint64_t before = TripleSpeedClock();
  ASSERT_OK(Launch("timer", first_, 10'000'000, 5));
  ASSERT_OK(cuMemsetD32Async(memory, 9, 16, first_));
  ASSERT_OK(cuCtxSynchronize());
  const uint64_t after = TripleSpeedClock();
  ASSERT_OK(cuptiActivityFlushAll(0));

  ASSERT_EQ(kernels.size(), 1);
  ASSERT_EQ(memsets.size(), 1);
  EXPECT_EQ(launches, (decltype(launches){{"timer x5", +kernels[0].correlationId}}));
  uint32_t stream = 0;
  ASSERT_OK(cuptiGetStreamIdEx(context_, first_, 0, &stream));
  EXPECT_EQ(kernels[0].streamId, stream);
  EXPECT_STREQ(kernels[0].name, "timer");
  EXPECT_NEAR(kernels[0].end - kernels[0].start, 30e6, 1e5);
  EXPECT_EQ(memsets[0].bytes, 64);
  EXPECT_TRUE(std::ranges::is_sorted(std::array{before, kernels[0].start, kernels[0].end,
                                                memsets[0].start, memsets[0].end, after}));
}

TEST_F(StandinCupti, AnUnfinishedKernelWithholdsItsBufferUntilForced) {
  ASSERT_OK(Launch("plain", first_));
  ASSERT_OK(cuCtxSynchronize());
  Hold(first_);
  ASSERT_OK(Launch("plain", first_));
  ASSERT_OK(cuptiActivityFlushAll(0));
  EXPECT_TRUE(kernels.empty());

  ASSERT_OK(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
  Open();
  ASSERT_OK(cuCtxSynchronize());
  ASSERT_OK(cuptiActivityFlushAll(0));
  ASSERT_EQ(kernels.size(), 2);
  EXPECT_GT(kernels[0].end, 0);
  EXPECT_EQ(kernels[1].end, 0);
}

TEST_F(StandinCupti, OnlyFullBuffersArriveUnasked) {
  records_per_buffer = 2;
  ASSERT_OK(cuptiActivityFlushPeriod(1));
  for (int i = 0; i < 3; ++i) ASSERT_OK(Launch("plain", first_));
  EXPECT_TRUE(Eventually([] {
    const std::lock_guard lock(mutex);
    return kernels.size() == 2;
  }));
}

}  // namespace
}  // namespace gpurewind::test
