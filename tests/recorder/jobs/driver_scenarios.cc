#include <cudaTypedefs.h>
#include <cupti.h>
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>
#include <vector>

#include "tests/recorder/jobs/scenario.h"

namespace gpurewind::test {
namespace {

constexpr uint64_t kNeverEnding = 3600'000'000'000;

template <typename Function>
Function ProcAddress(const char* name, int version, cuuint64_t flags = 0) {
  void* function = nullptr;
  OK(cuGetProcAddress(name, &function, version, flags, nullptr));
  REQUIRE(function != nullptr);
  return reinterpret_cast<Function>(function);
}

}  // namespace

// Launch N has N blocks.
SCENARIO(Routes) {
  const Device device;
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  const auto look_up =
      reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(driver, "cuGetProcAddress_v2"));
  REQUIRE(dlerror() == nullptr);
  // As NVIDIA's runtime does: the empty name, then the look-up function through itself.
  void* found = nullptr;
  look_up("", &found, 0, 0, nullptr);
  OK(look_up("cuGetProcAddress", &found, 11030, 0, nullptr));
  void* through_old_form = nullptr;
  OK(reinterpret_cast<PFN_cuGetProcAddress_v11030>(found)("cuLaunchKernel", &through_old_form, 4000,
                                                          0));

  unsigned blocks = 0;
  for (void* launch :
       {reinterpret_cast<void*>(&cuLaunchKernel), dlsym(driver, "cuLaunchKernel"),
        dlsym(RTLD_DEFAULT, "cuLaunchKernel"), through_old_form,
        ProcAddress<void*>("cuLaunchKernel", CUDA_VERSION),
        ProcAddress<void*>("cuLaunchKernel", 7000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM),
        dlsym(driver, "cuLaunchKernel_ptsz")}) {
    uint64_t value = 0;
    void* arguments[] = {&value};
    OK(reinterpret_cast<PFN_cuLaunchKernel_v4000>(launch)(
        device.Kernel("plain"), ++blocks, 1, 1, 32, 1, 1, 0, nullptr, arguments, nullptr));
  }
  OK(ProcAddress<PFN_cuCtxSynchronize_v2000>("cuCtxSynchronize", 12000)());
  OK(ProcAddress<PFN_cuCtxSynchronize_v13000>("cuCtxSynchronize", 13000)(device.context));
}

SCENARIO(Ordering) {
  const Device device;
  CUstream blocking = nullptr;
  CUevent event = nullptr;
  OK(cuStreamCreateWithPriority(&blocking, 0, -1));
  OK(cuEventCreate(&event, 0));
  OK(device.Launch("timer", device.stream, 5'000'000));
  OK(cuEventRecord(event, device.stream));
  OK(cuStreamWaitEvent(blocking, event, 0));
  OK(cuLaunchHostFunc(blocking, [](void*) {}, nullptr));
  OK(cuEventSynchronize(event));
  OK(cuEventQuery(event));
  OK(cuStreamSynchronize(blocking));
  OK(cuStreamDestroy(blocking));
  OK(cuStreamCreate(&blocking, 0));
  OK(cuStreamQuery(blocking));
  OK(device.Launch("crash", device.stream));
  REQUIRE(cuCtxSynchronize() == CUDA_ERROR_LAUNCH_FAILED);
}

SCENARIO(Copies) {
  const Device device;
  CUdeviceptr memory = 0;
  void* pinned = nullptr;
  std::vector<char> pageable(kMiB);
  OK(cuMemAlloc(&memory, 2 * kMiB));
  OK(cuMemAllocHost(&pinned, kMiB));
  OK(cuMemcpyHtoD(memory, pageable.data(), 1));
  OK(cuMemcpyHtoD(memory, pinned, 2));
  OK(cuMemcpyDtoH(pinned, memory, 3));
  OK(cuMemcpyDtoD(memory, memory + kMiB, 4));
  OK(cuMemcpyHtoDAsync(memory, pinned, 5, nullptr));
  OK(cuMemcpyHtoDAsync(memory, pageable.data(), 6, nullptr));
  OK(cuMemcpyHtoDAsync(memory, pageable.data(), kMiB, nullptr));
  OK(cuMemcpyDtoHAsync(pinned, memory, 7, nullptr));
  OK(cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(pageable.data()), memory, 8, nullptr));
  OK(cuMemcpyHtoD(memory, pinned, 0));
  OK(cuMemsetD32(memory, 0, 9));
  OK(cuMemsetD2D16Async(memory, 512, 0, 5, 10, nullptr));
  const CUDA_MEMCPY2D shaped{.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                             .srcDevice = memory,
                             .srcPitch = 512,
                             .dstMemoryType = CU_MEMORYTYPE_HOST,
                             .dstHost = pinned,
                             .dstPitch = 512,
                             .WidthInBytes = 11,
                             .Height = 3};
  OK(cuMemcpy2D(&shaped));
  OK(cuCtxSynchronize());
}

SCENARIO(Memory) {
  const Device device;
  CUdeviceptr direct = 0;
  CUdeviceptr managed = 0;
  CUdeviceptr range = 0;
  void* pinned = nullptr;
  OK(cuMemAlloc(&direct, 200 * kMiB));
  REQUIRE(cuMemAlloc(&managed, 100 * kMiB) == CUDA_ERROR_OUT_OF_MEMORY);
  REQUIRE(cuMemFreeHost(reinterpret_cast<void*>(direct)) != CUDA_SUCCESS);
  OK(cuMemFree(direct));
  OK(cuMemAllocManaged(&managed, 3 * kMiB, CU_MEM_ATTACH_GLOBAL));
  OK(cuMemFree(managed));
  OK(cuMemAllocHost(&pinned, kMiB));
  OK(cuMemFreeHost(pinned));

  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                       .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  CUmemGenericAllocationHandle handle = 0;
  OK(cuMemAddressReserve(&range, 4 * kMiB, 0, 0, 0));
  OK(cuMemCreate(&handle, 4 * kMiB, &properties, 0));
  OK(cuMemMap(range, 4 * kMiB, 0, handle, 0));
  OK(cuMemRelease(handle));
  OK(cuMemAlloc(&direct, 6 * kMiB));
  OK(cuMemUnmap(range, 4 * kMiB));
  OK(cuCtxDestroy(device.context));
}

// Logs what the driver says that the pool has reserved.
SCENARIO(Pools) {
  const Device device;
  CUmemoryPool pool = nullptr;
  CUdeviceptr memory = 0;
  OK(cuMemAllocAsync(&memory, 40 * kMiB, device.stream));
  OK(cuDeviceGetDefaultMemPool(&pool, 0));
  cuuint64_t bytes = 0;
  OK(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes));
  Log("reserved", static_cast<long>(bytes));
  OK(cuMemFreeAsync(memory, device.stream));
  OK(cuStreamSynchronize(device.stream));

  const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                  .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0},
                                  .maxSize = 64 * kMiB};
  OK(cuMemPoolCreate(&pool, &properties));
  bytes = 32 * kMiB;
  int no = 0;
  OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &bytes));
  OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC, &no));
  REQUIRE(cuMemAllocFromPoolAsync(&memory, 65 * kMiB, pool, device.stream) ==
          CUDA_ERROR_OUT_OF_MEMORY);
  OK(cuMemPoolTrimTo(pool, kMiB));
  OK(cuMemPoolDestroy(pool));
  OK(cuCtxSynchronize());
}

// Captures 201 kernels on two streams, more than lie between two markers, and runs them twice.
SCENARIO(Graph) {
  const Device device;
  CUstream side = nullptr;
  CUevent event = nullptr;
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  OK(cuStreamCreate(&side, CU_STREAM_NON_BLOCKING));
  OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  OK(cuStreamBeginCapture(device.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  OK(cuEventRecord(event, device.stream));
  OK(cuStreamWaitEvent(side, event, 0));
  for (int i = 0; i < 200; ++i) OK(device.Launch("plain", side));
  OK(cuEventRecord(event, side));
  OK(cuStreamWaitEvent(device.stream, event, 0));
  OK(device.Launch("plain", device.stream));
  OK(cuStreamEndCapture(device.stream, &graph));
  size_t nodes = 0;
  OK(cuGraphGetNodes(graph, nullptr, &nodes));
  REQUIRE(nodes == 201);
  OK(cuGraphInstantiate(&executable, graph, 0));
  for (int i = 0; i < 2; ++i) OK(cuGraphLaunch(executable, device.stream));
  OK(cuEventRecord(event, device.stream));
  OK(cuStreamWaitEvent(side, event, 0));
  OK(cuCtxSynchronize());
}

// 200 kernels finish, the next never does, and 100 wait behind it.
SCENARIO(Hang) {
  const Device device;
  for (int i = 0; i < 200; ++i) OK(device.Launch("plain", device.stream));
  OK(device.Launch("timer", device.stream, kNeverEnding));
  for (int i = 0; i < 100; ++i) OK(device.Launch("plain", device.stream));
  Log("pid", getpid());
  cuStreamSynchronize(device.stream);
}

// Polls a held stream 100,000 times, lets it go, and polls until it has finished.
SCENARIO(Spin) {
  const Device device;
  static std::atomic<bool> may_go = false;
  OK(cuLaunchHostFunc(device.stream, [](void*) { may_go.wait(false); }, nullptr));
  for (int i = 0; i < 100'000; ++i) REQUIRE(cuStreamQuery(device.stream) == CUDA_ERROR_NOT_READY);
  may_go = true;
  may_go.notify_one();
  int64_t polls = 100'001;
  while (cuStreamQuery(device.stream) != CUDA_SUCCESS) ++polls;
  Log("polls", polls);
}

// Asks 1,000 times after 20 finished events, 20 behind a hung kernel, and the free memory.
SCENARIO(Watchdog) {
  const Device device;
  CUevent events[40] = {};
  for (CUevent& event : events) {
    if (&event == &events[20]) {
      OK(cuCtxSynchronize());
      OK(device.Launch("timer", device.stream, kNeverEnding));
    }
    OK(cuEventCreate(&event, 0));
    OK(cuEventRecord(event, device.stream));
  }
  for (int round = 0; round < 1000; ++round) {
    for (CUevent& event : events) {
      REQUIRE(cuEventQuery(event) == (&event < &events[20] ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY));
    }
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    OK(cuMemGetInfo(&free_bytes, &total_bytes));
  }
  raise(SIGKILL);
}

// One of CUPTI's buffers takes longer to finish than a stall would, yet the stream keeps moving.
SCENARIO(SlowQueue) {
  const Device device;
  for (int i = 0; i < 200; ++i) OK(device.Launch("timer", device.stream, 25'000'000));
  OK(cuCtxSynchronize());
}

// Launch N has N blocks, and is logged once it has returned. Another thread never returns.
SCENARIO(UntilKilled) {
  const Device device;
  Log("pid", getpid());
  CUstream stuck = nullptr;
  OK(cuStreamCreate(&stuck, CU_STREAM_NON_BLOCKING));
  OK(device.Launch("timer", stuck, kNeverEnding));
  std::thread([&] {
    OK(cuCtxSetCurrent(device.context));
    cuStreamSynchronize(stuck);
  }).detach();
  for (unsigned blocks = 1;; ++blocks) {
    OK(device.Launch("plain", device.stream, 0, blocks));
    Log("returned", blocks);
    if (blocks % 4 == 0) usleep(500);
  }
}

SCENARIO(Launches) {
  const Device device;
  for (long left = std::strtol(Argument(), nullptr, 10); left > 0; --left) {
    OK(device.Launch("plain", device.stream));
  }
  OK(cuCtxSynchronize());
  Log("done");
}

// 300 threads, three at a time.
SCENARIO(ThreadChurn) {
  const Device device;
  const auto launch = [&] {
    OK(cuCtxSetCurrent(device.context));
    OK(device.Launch("plain", device.stream));
  };
  for (int round = 0; round < 100; ++round) {
    const std::jthread threads[] = {std::jthread(launch), std::jthread(launch),
                                    std::jthread(launch)};
  }
  OK(cuCtxSynchronize());
}

// One child fails to use CUDA and is killed; one runs 7 launches in a new program.
SCENARIO(Children) {
  const Device device;
  OK(device.Launch("plain", device.stream));
  if (fork() == 0) {
    REQUIRE(cuStreamSynchronize(device.stream) == CUDA_ERROR_NOT_INITIALIZED);
    raise(SIGKILL);
  }
  int status = 0;
  REQUIRE(wait(&status) > 0 && WIFSIGNALED(status));
  const pid_t child = fork();
  if (child == 0) {
    setenv("RANK", "5", 1);
    execl("/proc/self/exe", "cuda_job", "Launches", "7", nullptr);
  }
  REQUIRE(waitpid(child, nullptr, 0) == child);
  OK(device.Launch("plain", device.stream));
  OK(cuCtxSynchronize());
}

// dlvsym is not hooked, so it stands for any way past the hooks.
SCENARIO(Bypass) {
  const Device device;
  const auto launch = reinterpret_cast<PFN_cuLaunchKernel_v4000>(
      reinterpret_cast<decltype(&dlsym)>(dlvsym(RTLD_DEFAULT, "dlsym", "GLIBC_2.2.5"))(
          dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernel"));
  uint64_t value = 0;
  void* arguments[] = {&value};
  OK(device.Launch("plain", device.stream));
  for (int i = 0; i < 3; ++i) {
    OK(launch(device.Kernel("plain"), 1, 1, 1, 32, 1, 1, 0, device.stream, arguments, nullptr));
  }
  OK(cuCtxSynchronize());
}

// A profiler starts after 2 launches, or with the argument `first` before any. It logs how many of
// the 3 that follow it saw.
SCENARIO(Profiler) {
  static std::atomic<long> seen = 0;
  const auto profile = [] {
    CUpti_SubscriberHandle subscriber = nullptr;
    OK(cuptiSubscribe(
        &subscriber, [](void*, CUpti_CallbackDomain, CUpti_CallbackId, const void*) {}, nullptr));
    OK(cuptiActivityRegisterCallbacks(
        [](uint8_t** buffer, size_t* size, size_t* records) {
          *buffer = static_cast<uint8_t*>(std::malloc(*size = kMiB));
          *records = 0;
        },
        [](CUcontext, uint32_t, uint8_t* buffer, size_t, size_t used) {
          CUpti_Activity* record = nullptr;
          while (cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS) ++seen;
          std::free(buffer);
        }));
  };
  const bool is_first = Argument()[0] != '\0';
  if (is_first) profile();
  const Device device;
  for (int i = 0; i < 2; ++i) OK(device.Launch("plain", device.stream));
  OK(cuCtxSynchronize());
  if (!is_first) profile();
  OK(cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
  for (int i = 0; i < 3; ++i) OK(device.Launch("plain", device.stream));
  OK(cuCtxSynchronize());
  OK(cuptiActivityFlushAll(0));
  Log("seen", seen);
}

// A worker inherits records that CUPTI has not delivered, and flushes them as its exit would.
SCENARIO(FlushInChild) {
  const Device device;
  for (int i = 0; i < 20; ++i) {
    OK(device.Launch("plain", device.stream));
    OK(cuCtxSynchronize());
    if (fork() == 0) {
      alarm(1);  // the fork may have caught one of CUPTI's own locks held
      cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
      _exit(0);
    }
    int status = 0;
    REQUIRE(wait(&status) > 0 && (status == 0 || WTERMSIG(status) == SIGALRM));
  }
}

SCENARIO(LaunchesAfterAFault) {
  const Device device;
  CUfunction plain = device.Kernel("plain");
  OK(device.Launch("crash", device.stream));
  REQUIRE(cuCtxSynchronize() == CUDA_ERROR_LAUNCH_FAILED);
  uint64_t value = 0;
  void* arguments[] = {&value};
  for (int i = 0; i < 200; ++i) {
    REQUIRE(cuLaunchKernel(plain, 1, 1, 1, 1, 1, 1, 0, device.stream, arguments, nullptr) ==
            CUDA_ERROR_LAUNCH_FAILED);
  }
}

// A primary context keeps its handle through a reset.
SCENARIO(ResetContext) {
  OK(cuInit(0));
  for (int life = 0; life < 2; ++life) {
    CUcontext context = nullptr;
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    CUdeviceptr memory = 0;
    OK(cuMemAlloc(&memory, 1024));
    for (int i = 0; i < 200; ++i) OK(cuMemsetD8Async(memory, 0, 1024, nullptr));
    OK(cuCtxSynchronize());
    OK(cuDevicePrimaryCtxReset(0));
  }
}

// The first context's markers must not die with the second, nor the reverse.
SCENARIO(TwoContexts) {
  const Device first;
  const Device second;
  OK(cuCtxDestroy(first.context));
  for (int i = 0; i < 200; ++i) OK(second.Launch("plain", second.stream));
  OK(cuCtxSynchronize());
}

}  // namespace gpurewind::test
