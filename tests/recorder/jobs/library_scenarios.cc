#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#include <cudnn.h>
#include <dlfcn.h>
#include <nccl.h>
#include <nvtx3/nvToolsExt.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "tests/recorder/jobs/scenario.h"

namespace gpurewind::test {

// Two processes. Rank 0 calls NCCL as linked, and rank 1 finds its all-reduce with dlsym.
SCENARIO(Collectives) {
  ncclUniqueId id;
  OK(ncclGetUniqueId(&id));
  const pid_t child = fork();
  const int rank = child == 0 ? 1 : 0;
  OK(cudaSetDevice(rank));
  cudaStream_t stream = nullptr;
  char* memory = nullptr;
  ncclComm_t world = nullptr;
  OK(cudaStreamCreate(&stream));
  OK(cudaMalloc(&memory, kMiB));
  OK(ncclCommInitRank(&world, 2, id, rank));
  const auto all_reduce = rank == 0 ? &ncclAllReduce
                                    : reinterpret_cast<decltype(&ncclAllReduce)>(
                                          dlsym(dlopen("libnccl.so.2", RTLD_NOW), "ncclAllReduce"));
  OK(all_reduce(memory, memory, 10, ncclFloat, ncclSum, world, stream));
  OK(ncclBcast(memory, 20, ncclBfloat16, 1, world, stream));
  for (int i = 0; i < 2; ++i) {
    OK(ncclGroupStart());
    OK(ncclSend(memory, 30, ncclInt8, 1 - rank, world, stream));
    OK(ncclRecv(memory + 1024, 30, ncclInt8, 1 - rank, world, stream));
    OK(ncclGroupEnd());
  }
  ncclComm_t alone = nullptr;
  ncclComm_t reversed = nullptr;
  OK(ncclCommSplit(world, rank == 0 ? 0 : NCCL_SPLIT_NOCOLOR, 0, &alone, nullptr));
  OK(ncclGroupStart());
  OK(ncclCommSplit(world, 0, -rank, &reversed, nullptr));
  OK(ncclGroupEnd());
  OK(ncclAllGather(memory, memory + 1024, 40, ncclInt64, reversed, stream));
  OK(ncclReduce(memory, memory, 50, ncclHalf, ncclSum, 0, world, stream));
  OK(cudaStreamSynchronize(stream));
  int status = 0;
  if (child != 0) REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

// One thread drives both ranks, on each device's default stream, while device 0 stays current.
SCENARIO(AllDevices) {
  ncclComm_t ranks[2] = {};
  char* memory[2] = {};
  for (const int device : {1, 0}) {
    OK(cudaSetDevice(device));
    OK(cudaMalloc(&memory[device], kMiB));
  }
  OK(ncclCommInitAll(ranks, 2, nullptr));
  OK(ncclGroupStart());
  for (const int rank : {0, 1}) {
    OK(ncclAllReduce(memory[rank], memory[rank], 10, ncclFloat, ncclSum, ranks[rank], nullptr));
  }
  OK(ncclGroupEnd());
  int current = -1;
  REQUIRE(cudaGetDevice(&current) == cudaSuccess && current == 0);
  OK(cudaDeviceSynchronize());
}

// Freeing memory makes cuDNN want more than it first said. Logs both answers.
SCENARIO(Workspace) {
  cudnnHandle_t handle = nullptr;
  cudnnTensorDescriptor_t image = nullptr;
  cudnnFilterDescriptor_t filter = nullptr;
  cudnnConvolutionDescriptor_t window = nullptr;
  void* memory = nullptr;
  void* garbage = nullptr;
  OK(cudaMalloc(&memory, 64 * kMiB));
  OK(cudaMalloc(&garbage, 128 * kMiB));
  OK(cudnnCreate(&handle));
  OK(cudnnCreateTensorDescriptor(&image));
  OK(cudnnCreateFilterDescriptor(&filter));
  OK(cudnnCreateConvolutionDescriptor(&window));
  OK(cudnnSetTensor4dDescriptor(image, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 8, 16, 64, 64));
  OK(cudnnSetFilter4dDescriptor(filter, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, 16, 16, 1, 1));
  constexpr auto kAlgorithm = CUDNN_CONVOLUTION_FWD_ALGO_FFT_TILING;
  size_t bytes = 0;
  const auto ask = [&] {
    OK(cudnnGetConvolutionForwardWorkspaceSize(handle, image, filter, window, image, kAlgorithm,
                                               &bytes));
    Log("wants", static_cast<long>(bytes));
  };
  const auto run = [&] {
    const float one = 1;
    return cudnnConvolutionForward(handle, &one, image, memory, filter, memory, window, kAlgorithm,
                                   memory, bytes, &one, image, memory);
  };
  ask();
  OK(run());
  OK(cudaFree(garbage));
  REQUIRE(run() == CUDNN_STATUS_BAD_PARAM);
  ask();
}

SCENARIO(Domains) {
  for (const char* name : {"TSL", "trainer"}) Log(name, nvtxDomainCreateA(name) != nullptr ? 1 : 0);
}

SCENARIO(Annotations) {
  nvtxDomainHandle_t domain = nvtxDomainCreateA("trainer");
  nvtxEventAttributes_t event{.version = NVTX_VERSION, .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  event.message.registered = nvtxDomainRegisterStringA(domain, "registered");
  nvtxRangePushA("outer");
  nvtxDomainRangePushEx(domain, &event);
  nvtxRangePushW(L"inner");
  nvtxDomainRangePop(domain);
  const nvtxRangeId_t id = nvtxRangeStartA("across threads");
  std::thread([&] { nvtxRangeEnd(id); }).join();
  nvtxRangePop();
}

}  // namespace gpurewind::test
