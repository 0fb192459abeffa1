// Jobs whose trouble is on the host.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>

#include "tests/recorder/jobs/scenario.h"

namespace gpurewind::test {

[[gnu::noinline]] void LockTwice() {
  static std::mutex mutex;
  mutex.lock();
  mutex.lock();
}

SCENARIO(Deadlock) {
  const Device device;
  for (int i = 0; i < 10; ++i) OK(device.Launch("plain", device.stream));
  OK(cuCtxSynchronize());
  LockTwice();
}

// Holds as many mebibytes as its argument says, until it is killed.
SCENARIO(HoldsMemory) {
  const Device device;
  CUdeviceptr address = 0;
  OK(cuMemAlloc(&address, std::strtoul(Argument(), nullptr, 10) * kMiB));
  Log("holds", getpid());
  pause();
}

// Waits for the file that its argument names.
SCENARIO(FaultsWhenTold) {
  const Device device;
  while (access(Argument(), F_OK) != 0) usleep(10'000);
  OK(device.Launch("crash", device.stream));
  OK(cuCtxSynchronize());
}

// The child gives up when CUDA refuses it, unless the argument is "asks".
SCENARIO(ForksAfterInit) {
  const Device device;
  if (fork() == 0) {
    const bool is_refused = cuStreamSynchronize(device.stream) != CUDA_SUCCESS;
    _exit(is_refused && Argument()[0] != 'a' ? 1 : 0);
  }
  int status = 0;
  REQUIRE(wait(&status) > 0);
  if (status != 0) _exit(1);
  OK(device.Launch("plain", device.stream));
  OK(cuCtxSynchronize());
}

}  // namespace gpurewind::test
