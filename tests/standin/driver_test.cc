// The expected statuses are those of NVIDIA's driver API reference.

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/standin/device_fixture.h"

namespace gpurewind::test {
namespace {

using StandinDriver = DeviceTest;

void* LookUp(const char* name, int version, cuuint64_t flags = 0) {
  void* address = nullptr;
  EXPECT_OK(cuGetProcAddress(name, &address, version, flags, nullptr));
  return address;
}

TEST_F(StandinDriver, LookUpsFollowVersionAndFlag) {
  const auto symbol = [](const char* name) { return dlsym(RTLD_DEFAULT, name); };
  constexpr auto kPerThread = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  EXPECT_EQ(LookUp("cuMemAlloc", 2000), symbol("cuMemAlloc"));
  EXPECT_EQ(LookUp("cuMemAlloc", 12000), symbol("cuMemAlloc_v2"));
  EXPECT_EQ(LookUp("cuMemAlloc", 12000, kPerThread), symbol("cuMemAlloc_v2"));
  EXPECT_EQ(LookUp("cuCtxCreate", 12040), symbol("cuCtxCreate_v3"));
  EXPECT_EQ(LookUp("cuCtxSynchronize", 12090), symbol("cuCtxSynchronize"));
  EXPECT_EQ(LookUp("cuCtxSynchronize", 13000), symbol("cuCtxSynchronize_v2"));
  EXPECT_EQ(LookUp("cuMemcpyHtoD", 7000, kPerThread), symbol("cuMemcpyHtoD_v2_ptds"));
  EXPECT_EQ(LookUp("cuStreamGetCaptureInfo", 12000, kPerThread),
            symbol("cuStreamGetCaptureInfo_v2_ptsz"));
  EXPECT_EQ(LookUp("cuFuncGetName", 12020), nullptr);
  void* address = nullptr;
  EXPECT_EQ(cuGetProcAddress("cuInit", &address, 99000, 0, nullptr), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(StandinDriver, MisuseGetsTheDocumentedErrors) {
  CUdeviceptr memory = 0;
  char byte = 0;
  std::thread([&] { EXPECT_EQ(cuMemAlloc(&memory, 1), CUDA_ERROR_INVALID_CONTEXT); }).join();
  EXPECT_EQ(cuMemAlloc(&memory, 257 * kMiB), CUDA_ERROR_OUT_OF_MEMORY);
  ASSERT_OK(cuMemAlloc(&memory, 16));
  EXPECT_EQ(cuMemsetD8(memory + 1, 0, 16), CUDA_ERROR_INVALID_VALUE);
  ASSERT_OK(cuMemFree(memory));
  EXPECT_EQ(cuMemFree(memory), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemcpyDtoH(&byte, memory, 1), CUDA_ERROR_INVALID_VALUE);
  ASSERT_OK(cuStreamDestroy(second_));
  EXPECT_EQ(cuStreamQuery(second_), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(Launch("plain", first_, 0, 0), CUDA_ERROR_INVALID_VALUE);
  CUfunction function = nullptr;
  EXPECT_EQ(cuModuleGetFunction(&function, module_, "absent"), CUDA_ERROR_NOT_FOUND);

  const pid_t child = fork();
  if (child == 0) _exit(cuMemAlloc(&memory, 1));
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_EQ(WEXITSTATUS(status), CUDA_ERROR_NOT_INITIALIZED);
}

TEST_F(StandinDriver, AFaultSurfacesLaterAndSticks) {
  Hold(first_);
  ASSERT_OK(Launch("crash", first_));
  ASSERT_OK(Launch("plain", second_));
  Open();
  EXPECT_EQ(cuStreamSynchronize(first_), CUDA_ERROR_LAUNCH_FAILED);
  CUdeviceptr memory = 0;
  EXPECT_EQ(cuMemAlloc(&memory, 1), CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_EQ(cuStreamQuery(second_), CUDA_ERROR_LAUNCH_FAILED);
}

TEST_F(StandinDriver, ParametersAreLaidOutByAlignment) {
  CUfunction function = nullptr;
  ASSERT_OK(cuModuleGetFunction(&function, module_, "mixed"));
  std::vector<std::pair<size_t, size_t>> layout;
  for (size_t at = 0, size = 0; !cuFuncGetParamInfo(function, layout.size(), &at, &size);) {
    layout.emplace_back(at, size);
  }
  EXPECT_EQ(layout, (decltype(layout){{0, 1}, {16, 48}, {64, 4}}));
}

TEST_F(StandinDriver, KernelsTakeTheirModelledTime) {
  CUevent end = nullptr;
  ASSERT_OK(cuEventCreate(&end, 0));
  const auto began = std::chrono::steady_clock::now();
  Hold(first_);
  ASSERT_OK(cuEventRecord(event_, first_));
  ASSERT_OK(Launch("timer", first_, 5'000'000));
  ASSERT_OK(Launch("plain", first_, 0, 1 << 20));
  ASSERT_OK(cuEventRecord(end, first_));
  EXPECT_EQ(cuEventQuery(end), CUDA_ERROR_NOT_READY);
  Open();
  ASSERT_OK(cuEventSynchronize(end));
  float milliseconds = 0;
  ASSERT_OK(cuEventElapsedTime(&milliseconds, event_, end));
  EXPECT_NEAR(milliseconds, 5 + 0.002 + (1 << 28) * 16.0 / 1600e6, 1e-4);
  EXPECT_GE(std::chrono::steady_clock::now() - began, std::chrono::milliseconds(7));
}

TEST_F(StandinDriver, PayloadsMoveInStreamOrderWithNoFurtherCall) {
  static std::atomic<uint64_t> words[2];
  static std::atomic<CUresult> inside;
  ASSERT_OK(cuMemHostRegister(words, sizeof words, CU_MEMHOSTREGISTER_DEVICEMAP));
  CUdeviceptr memory = 0;
  ASSERT_OK(cuMemAlloc(&memory, 8));
  uint64_t sent = 41;
  Hold(first_);
  ASSERT_OK(cuMemcpyHtoDAsync(memory, &sent, 8, first_));
  sent = 0;
  ASSERT_OK(cuEventRecord(event_, first_));
  ASSERT_OK(cuStreamWaitEvent(second_, event_, 0));
  ASSERT_OK(cuMemcpyDtoHAsync(words, memory, 8, second_));
  ASSERT_OK(
      cuLaunchHostFunc(second_, [](void*) { ++words[0], inside = cuCtxSynchronize(); }, nullptr));
  ASSERT_OK(cuStreamWriteValue64(second_, reinterpret_cast<CUdeviceptr>(words + 1), 7, 0));
  EXPECT_EQ(words[0] + words[1], 0);
  Open();
  ASSERT_TRUE(Eventually([] { return words[1] == 7; }));
  EXPECT_EQ(words[0], 42);
  EXPECT_EQ(inside, CUDA_ERROR_NOT_PERMITTED);
}

TEST_F(StandinDriver, TheLegacyStreamOrdersBlockingStreamsOnly) {
  CUstream blocking = nullptr;
  ASSERT_OK(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
  Hold(blocking);
  for (CUstream stream : {CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, first_}) {
    ASSERT_OK(Launch("plain", stream));
  }
  ASSERT_OK(cuStreamSynchronize(first_));
  EXPECT_EQ(cuStreamQuery(CU_STREAM_PER_THREAD), CUDA_ERROR_NOT_READY);
}

TEST_F(StandinDriver, AFullLaunchQueueBlocks) {
  Hold(first_);
  for (int i = 1; i < 1022; ++i) ASSERT_OK(Launch("plain", first_));
  std::thread opener([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    Open();
  });
  EXPECT_OK(Launch("plain", first_));
  EXPECT_EQ(*gate_, 1);
  opener.join();
}

TEST_F(StandinDriver, MappedMemoryKeepsItsContentsAndNeedsAccess) {
  const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                          .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  const CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUdeviceptr base = 0;
  CUmemGenericAllocationHandle handle = 0;
  ASSERT_OK(cuMemAddressReserve(&base, 8 * kMiB, 0, 0, 0));
  ASSERT_OK(cuMemCreate(&handle, 4 * kMiB, &properties, 0));
  ASSERT_OK(cuMemMap(base, 4 * kMiB, 0, handle, 0));
  EXPECT_EQ(cuMemsetD32(base, 99, 1), CUDA_ERROR_INVALID_VALUE);
  ASSERT_OK(cuMemSetAccess(base, 4 * kMiB, &access, 1));
  ASSERT_OK(cuMemsetD32(base, 99, 1));
  ASSERT_OK(cuCtxSynchronize());
  EXPECT_EQ(cuMemUnmap(base, 2 * kMiB), CUDA_ERROR_INVALID_VALUE);
  ASSERT_OK(cuMemUnmap(base, 4 * kMiB));

  ASSERT_OK(cuMemMap(base + 4 * kMiB, 4 * kMiB, 0, handle, 0));
  ASSERT_OK(cuMemSetAccess(base + 4 * kMiB, 4 * kMiB, &access, 1));
  ASSERT_OK(cuMemRelease(handle));
  int value = 0;
  size_t free = 0;
  ASSERT_OK(cuMemcpyDtoH(&value, base + 4 * kMiB, 4));
  ASSERT_OK(cuMemGetInfo(&free, nullptr));
  EXPECT_EQ(value, 99);
  EXPECT_EQ(free, 252 * kMiB);
  ASSERT_OK(cuMemUnmap(base + 4 * kMiB, 4 * kMiB));
  ASSERT_OK(Launch("plain", first_, base + 4 * kMiB));
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

// 150 MiB, of a device with room for one such block, has been freed on the first stream, which is
// held.
class StandinPool : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    const CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    ASSERT_OK(cuMemPoolCreate(&pool_, &properties));
    Set(CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, 0);
    Hold(first_);
    ASSERT_OK(AllocateAndFree(first_));
  }

  void TearDown() override {
    Open();
    EXPECT_OK(cuMemPoolDestroy(pool_));
    EXPECT_OK(cuCtxSynchronize());
    DeviceTest::TearDown();
  }

  CUresult AllocateAndFree(CUstream stream) {
    CUdeviceptr address = 0;
    const CUresult status = cuMemAllocFromPoolAsync(&address, 150 * kMiB, pool_, stream);
    return status != CUDA_SUCCESS ? status : cuMemFreeAsync(address, stream);
  }

  void Set(CUmemPool_attribute attribute, uint64_t value) {
    ASSERT_OK(cuMemPoolSetAttribute(pool_, attribute, &value));
  }

  uint64_t Get(CUmemPool_attribute attribute) {
    uint64_t value = 0;
    EXPECT_OK(cuMemPoolGetAttribute(pool_, attribute, &value));
    return value;
  }

  CUmemoryPool pool_ = nullptr;
};

TEST_F(StandinPool, OnlyTheSameStreamReusesAPendingFree) {
  EXPECT_OK(AllocateAndFree(first_));
  EXPECT_EQ(AllocateAndFree(second_), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(Get(CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH), 160 * kMiB);
  EXPECT_EQ(Get(CU_MEMPOOL_ATTR_USED_MEM_HIGH), 150 * kMiB);
}

TEST_F(StandinPool, ReuseFollowsEvents) {
  ASSERT_OK(cuEventRecord(event_, first_));
  ASSERT_OK(cuStreamWaitEvent(second_, event_, 0));
  Set(CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES, 0);
  EXPECT_EQ(AllocateAndFree(second_), CUDA_ERROR_OUT_OF_MEMORY);
  Set(CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES, 1);
  EXPECT_OK(AllocateAndFree(second_));
}

TEST_F(StandinPool, OpportunisticReuseTakesFinishedFrees) {
  Set(CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC, 0);
  Open();
  ASSERT_TRUE(Eventually([&] { return cuStreamQuery(first_) == CUDA_SUCCESS; }));
  EXPECT_EQ(AllocateAndFree(second_), CUDA_ERROR_OUT_OF_MEMORY);
  Set(CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC, 1);
  EXPECT_OK(AllocateAndFree(second_));
}

TEST_F(StandinPool, AnInternalDependencyMakesTheStreamWait) {
  Set(CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, 1);
  ASSERT_OK(AllocateAndFree(second_));
  EXPECT_EQ(cuStreamQuery(second_), CUDA_ERROR_NOT_READY);
}

TEST_F(StandinPool, SynchronisingReleasesDownToTheThreshold) {
  Set(CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, 64 * kMiB);
  ASSERT_OK(cuMemPoolTrimTo(pool_, 0));
  EXPECT_EQ(Get(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 160 * kMiB);
  Open();
  ASSERT_OK(cuStreamSynchronize(first_));
  EXPECT_EQ(Get(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 64 * kMiB);
  ASSERT_OK(cuMemPoolTrimTo(pool_, 0));
  EXPECT_EQ(Get(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 0);
}

TEST_F(StandinDriver, CapturedWorkRunsAtEachLaunchAndCanBeUpdated) {
  CUdeviceptr memory = 0;
  ASSERT_OK(cuMemAlloc(&memory, 4));
  const auto capture = [&](unsigned value, int kernels) {
    CUgraph graph = nullptr;
    EXPECT_OK(cuStreamBeginCapture(first_, CU_STREAM_CAPTURE_MODE_GLOBAL));
    EXPECT_OK(cuEventRecord(event_, first_));
    EXPECT_OK(cuStreamWaitEvent(second_, event_, 0));
    EXPECT_OK(cuMemsetD32Async(memory, value, 1, second_));
    EXPECT_OK(cuEventRecord(event_, second_));
    EXPECT_OK(cuStreamWaitEvent(first_, event_, 0));
    for (int i = 0; i < kernels; ++i) EXPECT_OK(Launch("plain", first_));
    EXPECT_OK(cuStreamEndCapture(first_, &graph));
    return graph;
  };
  const auto read = [&] {
    unsigned value = 0;
    EXPECT_OK(cuMemcpyDtoH(&value, memory, 4));
    return value;
  };
  ASSERT_OK(cuMemsetD32(memory, 1, 1));
  CUgraphExec executable = nullptr;
  ASSERT_OK(cuGraphInstantiate(&executable, capture(5, 1), 0));
  EXPECT_EQ(read(), 1);
  ASSERT_OK(cuGraphLaunch(executable, nullptr));
  EXPECT_EQ(read(), 5);

  CUgraphExecUpdateResultInfo info;
  EXPECT_EQ(cuGraphExecUpdate(executable, capture(6, 2), &info),
            CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
  ASSERT_OK(cuGraphExecUpdate(executable, capture(7, 1), &info));
  ASSERT_OK(cuGraphLaunch(executable, nullptr));
  EXPECT_EQ(read(), 7);
}

TEST_F(StandinDriver, AGraphBuiltByHandRunsInTheOrderOfItsEdges) {
  CUdeviceptr memory = 0;
  CUgraph child = nullptr;
  CUgraph graph = nullptr;
  CUgraphNode nodes[3];
  ASSERT_OK(cuMemAlloc(&memory, 4));
  ASSERT_OK(cuGraphCreate(&child, 0));
  ASSERT_OK(cuGraphCreate(&graph, 0));
  CUgraphNodeParams fill = {.type = CU_GRAPH_NODE_TYPE_MEMSET,
                            .memset = {memory, 0, 0x11, 1, 2, 1}};
  ASSERT_OK(cuGraphAddNode(&nodes[0], child, nullptr, nullptr, 0, &fill));
  ASSERT_OK(cuGraphAddChildGraphNode(&nodes[1], graph, nullptr, 0, child));
  fill.memset = {memory, 0, 0x22, 1, 4, 1};
  ASSERT_OK(cuGraphAddNode(&nodes[2], graph, nullptr, nullptr, 0, &fill));
  ASSERT_OK(cuGraphAddDependencies(graph, &nodes[2], &nodes[1], nullptr, 1));
  CUgraphExec executable = nullptr;
  ASSERT_OK(cuGraphInstantiate(&executable, graph, 0));
  ASSERT_OK(cuGraphDestroy(graph));

  Hold(first_);
  ASSERT_OK(cuGraphLaunch(executable, first_));
  ASSERT_OK(cuCtxRecordEvent(context_, event_));
  EXPECT_EQ(cuEventQuery(event_), CUDA_ERROR_NOT_READY);
  Open();
  ASSERT_OK(cuEventSynchronize(event_));
  unsigned value = 0;
  ASSERT_OK(cuMemcpyDtoH(&value, memory, 4));
  EXPECT_EQ(value, 0x22221111);
}

TEST_F(StandinDriver, AQueryFromAnotherThreadBreaksAGlobalCaptureUnlessRelaxed) {
  const auto capture_beside = [&](CUstreamCaptureMode mode, CUresult expected) {
    EXPECT_OK(cuStreamBeginCapture(first_, CU_STREAM_CAPTURE_MODE_GLOBAL));
    std::thread([&] {
      EXPECT_OK(cuThreadExchangeStreamCaptureMode(&mode));
      EXPECT_EQ(cuEventQuery(event_), expected);
    }).join();
    CUgraph graph = nullptr;
    return cuStreamEndCapture(first_, &graph);
  };
  EXPECT_EQ(capture_beside(CU_STREAM_CAPTURE_MODE_GLOBAL, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
            CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT_OK(capture_beside(CU_STREAM_CAPTURE_MODE_RELAXED, CUDA_SUCCESS));
}

TEST_F(StandinDriver, ACaptureMustJoinItsForks) {
  ASSERT_OK(cuStreamBeginCapture(first_, CU_STREAM_CAPTURE_MODE_GLOBAL));
  ASSERT_OK(cuEventRecord(event_, first_));
  ASSERT_OK(cuStreamWaitEvent(second_, event_, 0));
  ASSERT_OK(Launch("plain", second_));
  CUgraph graph = nullptr;
  EXPECT_EQ(cuStreamEndCapture(first_, &graph), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
}

}  // namespace
}  // namespace gpurewind::test
