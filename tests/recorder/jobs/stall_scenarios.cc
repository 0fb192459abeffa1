// Jobs in which little is seen to move.
#include <fcntl.h>
#include <nccl.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

#include "tests/recorder/jobs/scenario.h"

namespace gpurewind::test {

// Fewer than lie between two ordinary markers, and six seconds in all.
SCENARIO(LongKernels) {
  const Device device;
  for (int i = 0; i < 60; ++i) OK(device.Launch("timer", device.stream, 100'000'000));
  OK(cuCtxSynchronize());
}

// As PyTorch's watchdog polls a posted receive. The argument names the file.
SCENARIO(SavesBesideAPoller) {
  const Device device;
  static std::atomic<bool> is_saved = false;
  OK(cuLaunchHostFunc(device.stream, [](void*) { is_saved.wait(false); }, nullptr));
  const std::jthread poller([&] {
    OK(cuCtxSetCurrent(device.context));
    while (cuStreamQuery(device.stream) != CUDA_SUCCESS) usleep(50'000);
  });
  const std::string block(64 << 10, 'w');
  const int file = creat(Argument(), 0600);
  for (int i = 0; i < 200; ++i, usleep(20'000))
    REQUIRE(write(file, block.data(), block.size()) > 0);
  is_saved = true;
  is_saved.notify_one();
}

// The ranks meet through the file that the argument names. Each has a second thread, and polls as a
// real driver spins.
SCENARIO(LastRankStops) {
  const int rank = std::stoi(std::getenv("RANK"));
  const int size = std::stoi(std::getenv("WORLD_SIZE"));
  std::thread(pause).detach();
  CUcontext context = nullptr;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, rank));
  OK(cuCtxSetCurrent(context));
  ncclUniqueId id{};
  if (rank == 0) {
    OK(ncclGetUniqueId(&id));
    std::ofstream(Argument()).write(id.internal, sizeof id.internal);
  }
  while (!std::ifstream(Argument()).read(id.internal, sizeof id.internal)) usleep(10'000);
  ncclComm_t group = nullptr;
  OK(ncclCommInitRank(&group, size, id, rank));
  CUdeviceptr data = 0;
  OK(cuMemAlloc(&data, 4096));
  auto* buffer = reinterpret_cast<void*>(data);
  for (int step = 0;; ++step, usleep(30'000)) {
    if (rank == size - 1 && step == 30) pause();
    OK(ncclAllReduce(buffer, buffer, 16, ncclFloat, ncclSum, group, nullptr));
    while (cuStreamQuery(nullptr) == CUDA_ERROR_NOT_READY) {
    }
  }
}

}  // namespace gpurewind::test
