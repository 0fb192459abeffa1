// The NCCL, cuDNN, cuBLAS and NVML doubles.

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#include <cublas_v2.h>
#include <cudnn.h>
#include <nccl.h>
#include <nvml.h>
#include <unistd.h>

#include <array>
#include <utility>

#include "tests/standin/device_fixture.h"

namespace gpurewind::test {
namespace {

using Values = std::array<int, 4>;

// Two ranks in one process. Their buffers are managed memory, which the test can read.
class StandinNccl : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK(ncclCommInitAll(ranks_, 2, nullptr));
    for (int rank : {0, 1}) {
      ASSERT_OK(cudaSetDevice(rank));
      ASSERT_OK(cudaStreamCreate(&streams_[rank]));
      ASSERT_OK(cudaMallocManaged(&in_[rank], sizeof(Values)));
      ASSERT_OK(cudaMallocManaged(&out_[rank], sizeof(Values)));
      *out_[rank] = {};
    }
    *in_[0] = {1, 2, 3, 4};
    *in_[1] = {10, 20, 30, 40};
  }

  void TearDown() override {
    for (ncclComm_t rank : ranks_) EXPECT_OK(ncclCommAbort(rank));
  }

  // Makes the call on both ranks in one group, and gives their outputs.
  std::array<Values, 2> OnBoth(const std::function<ncclResult_t(int)>& call) {
    *out_[0] = *out_[1] = {};
    EXPECT_OK(ncclGroupStart());
    for (int rank : {0, 1}) EXPECT_OK(call(rank));
    EXPECT_OK(ncclGroupEnd());
    for (cudaStream_t stream : streams_) EXPECT_OK(cudaStreamSynchronize(stream));
    return {*out_[0], *out_[1]};
  }

  ncclResult_t Sum(int rank, size_t count = 4) {
    return ncclAllReduce(in_[rank], out_[rank], count, ncclInt, ncclSum, ranks_[rank],
                         streams_[rank]);
  }

  bool StaysBlocked(int rank) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    return cudaStreamQuery(streams_[rank]) == cudaErrorNotReady;
  }

  ncclComm_t ranks_[2] = {};
  cudaStream_t streams_[2] = {};
  Values* in_[2] = {};
  Values* out_[2] = {};
};

TEST_F(StandinNccl, EachOperationMovesItsPayload) {
  const auto expect = [&](Values first, Values second, auto function, auto... middle) {
    EXPECT_EQ(
        OnBoth([&](int r) { return function(in_[r], out_[r], middle..., ranks_[r], streams_[r]); }),
        (std::array{first, second}));
  };
  expect({11, 22, 33, 44}, {11, 22, 33, 44}, ncclAllReduce, 4, ncclInt, ncclSum);
  expect({}, {10, 40, 90, 160}, ncclReduce, 4, ncclInt, ncclProd, 1);
  expect({10, 20}, {30, 40}, ncclReduceScatter, 2, ncclInt, ncclMax);
  expect({10, 20, 30}, {10, 20, 30}, ncclBroadcast, 3, ncclInt, 1);
  expect({1, 2, 10, 20}, {1, 2, 10, 20}, ncclAllGather, 2, ncclInt);
  expect({1, 2, 10, 20}, {3, 4, 30, 40}, ncclAlltoAll, 2, ncclInt);
  expect({1, 10}, {}, ncclGather, 1, ncclInt, 0);
  expect({10, 20}, {30, 40}, ncclScatter, 2, ncclInt, 1);
  EXPECT_EQ(OnBoth([&](int r) {
              for (int i : {0, 2})
                EXPECT_OK(ncclSend(&(*in_[r])[i], 2, ncclInt, 1 - r, ranks_[r], streams_[r]));
              EXPECT_OK(ncclRecv(&(*out_[r])[2], 2, ncclInt, 1 - r, ranks_[r], streams_[r]));
              return ncclRecv(out_[r], 2, ncclInt, 1 - r, ranks_[r], streams_[r]);
            }),
            (std::array{Values{30, 40, 10, 20}, Values{3, 4, 1, 2}}));
}

TEST_F(StandinNccl, ACollectiveHoldsItsStreamUntilThePeerArrives) {
  ASSERT_OK(Sum(0));
  EXPECT_TRUE(StaysBlocked(0));
  ASSERT_OK(Sum(1));
  ASSERT_OK(cudaStreamSynchronize(streams_[0]));
  EXPECT_EQ(*out_[0], (Values{11, 22, 33, 44}));
}

TEST_F(StandinNccl, AMismatchHangsUntilAborted) {
  ASSERT_OK(Sum(0, 4));
  ASSERT_OK(Sum(1, 3));
  EXPECT_TRUE(StaysBlocked(0));
  ASSERT_OK(ncclCommAbort(std::exchange(ranks_[0], nullptr)));
  EXPECT_OK(cudaStreamSynchronize(streams_[0]));
  EXPECT_TRUE(StaysBlocked(1));
}

TEST_F(StandinNccl, ACapturedCollectiveRunsAtEachLaunch) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  ASSERT_OK(cudaStreamBeginCapture(streams_[1], cudaStreamCaptureModeGlobal));
  ASSERT_OK(Sum(1));
  ASSERT_OK(cudaStreamEndCapture(streams_[1], &graph));
  ASSERT_OK(cudaGraphInstantiate(&executable, graph));
  for (int value : {5, 6}) {
    (*in_[1])[0] = value;
    ASSERT_OK(cudaGraphLaunch(executable, streams_[1]));
    ASSERT_OK(Sum(0));
    ASSERT_OK(cudaStreamSynchronize(streams_[1]));
    EXPECT_EQ((*out_[1])[0], 1 + value);
  }
}

TEST_F(StandinNccl, ASplitOrdersRanksByKey) {
  ncclComm_t children[2] = {};
  int answer = -1;
  OnBoth([&](int r) { return ncclCommSplit(ranks_[r], 7, -r, &children[r], nullptr); });
  ASSERT_OK(ncclCommUserRank(children[0], &answer));
  EXPECT_EQ(answer, 1);
  OnBoth([&](int r) { return ncclCommSplit(ranks_[r], r - 1, 0, &children[r], nullptr); });
  EXPECT_EQ(children[0], nullptr);
  ASSERT_OK(ncclCommCount(children[1], &answer));
  EXPECT_EQ(answer, 1);
}

TEST_F(StandinNccl, TwoRanksCannotShareADevice) {
  ncclComm_t twins[2];
  EXPECT_EQ(ncclCommInitAll(twins, 2, std::array{1, 1}.data()), ncclInvalidUsage);
}

using StandinLibraries = DeviceTest;

TEST_F(StandinLibraries, CudnnRefusesAWorkspaceThatIsOrHasBecomeTooSmall) {
  cudnnHandle_t handle = nullptr;
  cudnnTensorDescriptor_t image = nullptr;
  cudnnFilterDescriptor_t filter = nullptr;
  cudnnConvolutionDescriptor_t window = nullptr;
  ASSERT_OK(cudnnCreate(&handle));
  ASSERT_OK(cudnnCreateTensorDescriptor(&image));
  ASSERT_OK(cudnnCreateFilterDescriptor(&filter));
  ASSERT_OK(cudnnCreateConvolutionDescriptor(&window));
  ASSERT_OK(cudnnSetTensor4dDescriptor(image, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 8, 16, 64, 64));
  ASSERT_OK(cudnnSetFilter4dDescriptor(filter, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, 16, 16, 1, 1));
  void* memory = nullptr;
  void* garbage = nullptr;
  ASSERT_OK(cudaMalloc(&memory, 64 * kMiB));
  ASSERT_OK(cudaMalloc(&garbage, 128 * kMiB));
  const auto ask = [&](cudnnConvolutionFwdAlgo_t algorithm) {
    size_t bytes = 0;
    EXPECT_OK(cudnnGetConvolutionForwardWorkspaceSize(handle, image, filter, window, image,
                                                      algorithm, &bytes));
    return bytes;
  };
  const auto run = [&](cudnnConvolutionFwdAlgo_t algorithm, size_t bytes) {
    const float one = 1;
    return cudnnConvolutionForward(handle, &one, image, memory, filter, memory, window, algorithm,
                                   memory, bytes, &one, image, memory);
  };
  constexpr auto kGemm = CUDNN_CONVOLUTION_FWD_ALGO_GEMM;
  constexpr auto kTiling = CUDNN_CONVOLUTION_FWD_ALGO_FFT_TILING;
  EXPECT_OK(run(kGemm, ask(kGemm)));
  EXPECT_EQ(run(kGemm, ask(kGemm) - 1), CUDNN_STATUS_BAD_PARAM);
  const size_t first_answer = ask(kTiling);
  EXPECT_OK(run(kTiling, first_answer));
  ASSERT_OK(cudaFree(garbage));
  EXPECT_EQ(run(kTiling, first_answer), CUDNN_STATUS_BAD_PARAM);
  EXPECT_OK(run(kTiling, ask(kTiling)));
}

TEST_F(StandinLibraries, AProductTakesTimeByItsShape) {
  cublasHandle_t handle = nullptr;
  CUevent end = nullptr;
  ASSERT_OK(cublasCreate(&handle));
  ASSERT_OK(cublasSetStream(handle, first_));
  ASSERT_OK(cuEventCreate(&end, 0));
  const auto multiply = [&](int leading) {
    float one = 1;
    return cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, 5000, 5000, 2000, &one, &one, leading,
                       &one, 2000, &one, &one, 5000);
  };
  EXPECT_EQ(multiply(4999), CUBLAS_STATUS_INVALID_VALUE);
  Hold(first_);
  ASSERT_OK(cuEventRecord(event_, first_));
  ASSERT_OK(multiply(5000));
  ASSERT_OK(cuEventRecord(end, first_));
  Open();
  ASSERT_OK(cuEventSynchronize(end));
  float milliseconds = 0;
  ASSERT_OK(cuEventElapsedTime(&milliseconds, event_, end));
  EXPECT_NEAR(milliseconds, 1.002, 1e-4);  // 1e11 operations at 1e14 a second
}

TEST_F(StandinLibraries, NvmlSeesWhoHoldsMemory) {
  nvmlDevice_t device = nullptr;
  EXPECT_EQ(nvmlDeviceGetHandleByIndex(0, &device), NVML_ERROR_UNINITIALIZED);
  ASSERT_OK(nvmlInit());
  char bus[32];
  ASSERT_OK(cuDeviceGetPCIBusId(bus, sizeof bus, 0));
  ASSERT_OK(nvmlDeviceGetHandleByPciBusId(bus, &device));
  CUdeviceptr memory = 0;
  ASSERT_OK(cuMemAlloc(&memory, 9 * kMiB));
  nvmlProcessInfo_t process;
  unsigned count = 0;
  EXPECT_EQ(nvmlDeviceGetComputeRunningProcesses(device, &count, nullptr),
            NVML_ERROR_INSUFFICIENT_SIZE);
  ASSERT_EQ(count, 1);
  ASSERT_OK(nvmlDeviceGetComputeRunningProcesses(device, &count, &process));
  EXPECT_EQ(process.pid, getpid());
  EXPECT_EQ(process.usedGpuMemory, 10 * kMiB);
}

}  // namespace
}  // namespace gpurewind::test
