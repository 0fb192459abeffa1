// Jobs that are spread over nodes, killed at any moment, or hard on the recorder.
#include <cuda_runtime_api.h>
#include <fcntl.h>
#include <nccl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "tests/recorder/jobs/ledger.h"
#include "tests/recorder/jobs/scenario.h"

namespace gpurewind::test {
namespace {

constexpr uint64_t kAnHour = 3'600'000'000'000;

int NumberIn(const char* variable) {
  const char* value = std::getenv(variable);
  REQUIRE(value != nullptr);
  return static_cast<int>(std::strtol(value, nullptr, 10));
}

// One of two ranks, which find each other through the file that the argument names.
SCENARIO(OneRank) {
  const int rank = NumberIn("RANK");
  ncclUniqueId id{};
  if (rank == 0) {
    OK(ncclGetUniqueId(&id));
    const std::string draft = std::string(Argument()) + ".draft";
    std::ofstream(draft).write(id.internal, sizeof id);
    OK(rename(draft.c_str(), Argument()));
  }
  while (!std::ifstream(Argument()).read(id.internal, sizeof id)) usleep(1000);
  OK(cudaSetDevice(rank));
  cudaStream_t stream = nullptr;
  char* memory = nullptr;
  ncclComm_t world = nullptr;
  OK(cudaStreamCreate(&stream));
  OK(cudaMalloc(&memory, kMiB));
  OK(ncclCommInitRank(&world, 2, id, rank));
  for (int step = 0; step < 40; ++step) {
    if (step % 4 == rank) usleep(3000);
    OK(ncclAllReduce(memory, memory, 1024, ncclFloat, ncclSum, world, stream));
    OK(cudaStreamSynchronize(stream));
  }
}

// Calls until it is killed, and keeps its own count in the file that the argument names.
SCENARIO(KeepsLedger) {
  void* file = mmap(nullptr, sizeof(Ledger), PROT_READ | PROT_WRITE, MAP_SHARED,
                    open(Argument(), O_RDWR), 0);
  REQUIRE(file != MAP_FAILED);
  Ledger& ledger = *static_cast<Ledger*>(file);
  ledger.pid = getpid();
  const Device device;
  for (Ledger::Launcher& launcher : ledger.launchers) {
    std::thread([&] {
      OK(cuCtxSetCurrent(device.context));
      CUstream stream = nullptr;
      OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
      for (unsigned number = 1;; ++number) {
        OK(device.Launch("plain", stream, 0,
                         Ledger::BlocksOf(&launcher - ledger.launchers, number)));
        launcher.returned = number;
        if (number % 32 == 0) usleep(500);
      }
    }).detach();
  }
  OK(device.Launch("timer", device.stream, kAnHour));
  for (;; ++ledger.polls) {
    if (ledger.polls % 32 == 31) usleep(500);
    REQUIRE(cuStreamQuery(device.stream) == CUDA_ERROR_NOT_READY);
  }
}

// Launches as often as the argument says, all but once after the file $GO appears. Exits with 3.
SCENARIO(LaunchesWhenTold) {
  const Device device;
  OK(device.Launch("plain", device.stream));
  Log("ready");
  while (access(std::getenv("GO"), F_OK) != 0) usleep(1000);
  for (long left = std::strtol(Argument(), nullptr, 10); left > 1; --left) {
    OK(device.Launch("plain", device.stream));
  }
  OK(cuCtxSynchronize());
  Log("done");
  std::exit(3);
}

// As a launcher or a data loader does, it asks about devices and uses none.
SCENARIO(ExpectsNoContext) {
  int count = 0;
  CUdeviceptr memory = 0;
  OK(cuInit(0));
  OK(cuDeviceGetCount(&count));
  REQUIRE(cuMemAlloc(&memory, kMiB) == CUDA_ERROR_INVALID_CONTEXT);
  REQUIRE(cuStreamSynchronize(nullptr) == CUDA_ERROR_INVALID_CONTEXT);
  const auto expect_active = [&](int active_device) {
    // Time for the recorder's own thread to do its worst.
    usleep(200'000);
    for (int device = 0; device < count; ++device) {
      unsigned flags = 0;
      int is_active = 0;
      OK(cuDevicePrimaryCtxGetState(device, &flags, &is_active));
      REQUIRE(is_active == (device == active_device));
    }
  };
  expect_active(-1);
  CUcontext current = nullptr;
  REQUIRE(cuCtxGetCurrent(&current) == CUDA_SUCCESS && current == nullptr);
  void* buffer = nullptr;
  OK(cudaSetDevice(1));
  OK(cudaMalloc(&buffer, kMiB));
  OK(cudaMemset(buffer, 0, kMiB));
  expect_active(1);
}

SCENARIO(WorksBehindAnHour) {
  const Device device;
  OK(device.Launch("timer", device.stream, kAnHour));
  CUevent event = nullptr;
  OK(cuEventCreate(&event, CU_EVENT_DEFAULT));
  for (int step = 0; step < 200; ++step) {
    CUdeviceptr memory = 0;
    OK(cuMemAllocAsync(&memory, 1024, device.stream));
    OK(device.Launch("plain", device.stream));
    OK(cuMemsetD8Async(memory, 0, 1024, device.stream));
    OK(cuMemFreeAsync(memory, device.stream));
    OK(cuEventRecord(event, device.stream));
    REQUIRE(cuEventQuery(event) == CUDA_ERROR_NOT_READY);
  }
  Log("done");
  std::exit(0);
}

// 64 threads at a time, replaced five times, which launch 20 kernels each. Meanwhile 100 children
// are forked, and each makes a call that fails.
SCENARIO(Storm) {
  const Device device;
  const std::jthread forker([&] {
    for (int round = 0; round < 10; ++round) {
      for (int child = 0; child < 10; ++child) {
        if (fork() != 0) continue;
        _exit(cuStreamSynchronize(device.stream) == CUDA_ERROR_NOT_INITIALIZED ? 0 : 1);
      }
      for (int status = 0; wait(&status) > 0;) REQUIRE(status == 0);
    }
  });
  for (int round = 0; round < 5; ++round) {
    std::vector<std::jthread> threads(64);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        OK(cuCtxSetCurrent(device.context));
        for (int launch = 0; launch < 20; ++launch) OK(device.Launch("plain", device.stream));
      });
    }
  }
  OK(cuCtxSynchronize());
}

}  // namespace
}  // namespace gpurewind::test
