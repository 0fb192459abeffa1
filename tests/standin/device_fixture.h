#pragma once

#include <cuda.h>
#include <gtest/gtest.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <thread>

#define ASSERT_OK(call) ASSERT_EQ(static_cast<int>(call), 0)
#define EXPECT_OK(call) EXPECT_EQ(static_cast<int>(call), 0)

namespace gpurewind::test {

inline constexpr size_t kMiB = 1 << 20;

inline bool Eventually(const std::function<bool()>& condition) {
  for (int tries = 0; tries < 60'000 && !condition(); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return condition();
}

// A fresh context with two streams and a few kernels, on a stand-in of two 256 MiB devices.
class DeviceTest : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK(cuInit(0));
    ASSERT_OK(cuCtxCreate(&context_, nullptr, 0, 0));
    ASSERT_OK(cuStreamCreate(&first_, CU_STREAM_NON_BLOCKING));
    ASSERT_OK(cuStreamCreate(&second_, CU_STREAM_NON_BLOCKING));
    ASSERT_OK(cuEventCreate(&event_, 0));
    ASSERT_OK(cuMemAllocHost(reinterpret_cast<void**>(&gate_), sizeof *gate_));
    *gate_ = 0;
    ASSERT_OK(cuModuleLoadData(&module_, R"(
      .version 7.0 .target sm_52 .address_size 64
      .visible .entry plain(.param .u64 pointer) { ret; }
      .visible .entry mixed(.param .u8 a, .param .align 16 .b8 b[48], .param .f32 c) { ret; }
      .visible .entry timer(.param .u64 nanoseconds) { .reg .u64 t; mov.u64 t, %globaltimer; }
      .visible .entry crash() { trap; })"));
  }

  void TearDown() override {
    Open();
    EXPECT_OK(cuCtxDestroy(context_));
  }

  CUresult Launch(const char* name, CUstream stream, uint64_t argument = 0, unsigned blocks = 1) {
    CUfunction function = nullptr;
    EXPECT_OK(cuModuleGetFunction(&function, module_, name));
    void* arguments[] = {&argument};
    return cuLaunchKernel(function, blocks, 1, 1, 256, 1, 1, 0, stream, arguments, nullptr);
  }

  // The stream stands still until Open(), so that no test depends on speed.
  void Hold(CUstream stream) {
    ASSERT_OK(cuStreamWaitValue32(stream, reinterpret_cast<CUdeviceptr>(gate_), 1,
                                  CU_STREAM_WAIT_VALUE_EQ));
  }
  void Open() { *gate_ = 1; }

  CUcontext context_ = nullptr;
  CUstream first_ = nullptr;
  CUstream second_ = nullptr;
  CUevent event_ = nullptr;
  CUmodule module_ = nullptr;
  std::atomic<uint32_t>* gate_ = nullptr;
};

}  // namespace gpurewind::test
