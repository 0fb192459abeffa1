#include <cupti.h>
#include <pthread.h>
#include <unistd.h>

#include <cstdlib>
#include <thread>

#include "tests/recorder/jobs/scenario.h"

namespace gpurewind::test {
namespace {

CUgraphExec Capture(const Device& device, int nodes, useconds_t pause = 0, uint64_t length = 0) {
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  OK(cuStreamBeginCapture(device.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  for (int i = 0; i < nodes; ++i)
    OK(device.Launch(length > 0 ? "timer" : "plain", device.stream, length));
  usleep(pause);
  OK(cuStreamEndCapture(device.stream, &graph));
  OK(cuGraphInstantiate(&executable, graph, 0));
  return executable;
}

bool RecorderHoldsCupti() {
  // The recorder would give way to cuptiSubscribe, and hooks no call that only asks.
  uint8_t is_on_host = 0;
  size_t size = sizeof is_on_host;
  OK(cuptiActivityGetAttribute(CUPTI_ACTIVITY_ATTR_MEM_ALLOCATION_TYPE_HOST_PINNED, &size,
                               &is_on_host));
  return is_on_host != 0;
}

// Two kernels whose lengths differ tenfold.
void Step(const Device& device) {
  OK(device.Launch("timer", device.stream, 20'000, 1));
  OK(device.Launch("timer", device.stream, 200'000, 2));
}

void StepUntilCuptiStops(const Device& device) {
  do {
    for (int i = 0; i < 10; ++i) Step(device);
    OK(cuStreamSynchronize(device.stream));
  } while (RecorderHoldsCupti());
}

}  // namespace

SCENARIO(Steps) {
  const Device device;
  for (int i = 0; i < 100; ++i) Step(device);
  OK(cuStreamSynchronize(device.stream));
}

// Goes on for the given number of steps after the recorder has stopped CUPTI.
SCENARIO(PastTheStop) {
  const Device device;
  StepUntilCuptiStops(device);
  for (long i = std::strtol(Argument(), nullptr, 10); i > 0; --i) Step(device);
  OK(cuStreamSynchronize(device.stream));
}

// Launches a graph of 1,000 nodes the given number of times, and logs the device memory that went.
SCENARIO(ManyGraphs) {
  const Device device;
  CUgraphExec graph = Capture(device, 1000, 0, 10'000);
  size_t before = 0;
  size_t after = 0;
  OK(cuMemGetInfo(&before, nullptr));
  for (long i = std::strtol(Argument(), nullptr, 10); i > 0; --i) {
    OK(cuGraphLaunch(graph, device.stream));
    OK(cuStreamSynchronize(device.stream));
  }
  OK(cuMemGetInfo(&after, nullptr));
  Log("lost", static_cast<long>(before - after));
}

// At 20 microseconds a kernel, a ring holds seconds of their times.
SCENARIO(GraphsPastTheBudget) {
  const Device device;
  CUgraphExec graph = Capture(device, 1000, 0, 20'000);
  for (int left = 3; left > 0; left -= RecorderHoldsCupti() ? 0 : 1) {
    OK(cuGraphLaunch(graph, device.stream));
    OK(cuStreamSynchronize(device.stream));
  }
}

SCENARIO(OneGraph) {
  const Device device;
  Step(device);
  OK(cuStreamSynchronize(device.stream));
  OK(cuGraphLaunch(Capture(device, 3), device.stream));
  OK(cuStreamSynchronize(device.stream));
}

// Each capture outlasts several flushes, and follows work that gives a reason to stop.
SCENARIO(LongCaptures) {
  const Device device;
  do {
    Step(device);
    OK(cuStreamSynchronize(device.stream));
    Capture(device, 3, 250'000);
    usleep(60'000);
  } while (RecorderHoldsCupti());
}

SCENARIO(FaultAmongMany) {
  const Device device;
  for (int i = 0; i < 20; ++i) OK(device.Launch("plain", device.stream));
  OK(device.Launch("crash", device.stream));
  std::exit(cuStreamSynchronize(device.stream) != CUDA_SUCCESS ? 1 : 0);
}

// Logs the attributes that a profiler of the job's own finds.
SCENARIO(OwnProfiler) {
  const Device device;
  const auto log = [](const char* word, CUpti_ActivityAttribute attribute) {
    size_t value = 0;
    size_t size = attribute == CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT ? sizeof value : 1;
    OK(cuptiActivityGetAttribute(attribute, &size, &value));
    Log(word, static_cast<long>(value));
  };
  log("limit", CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT);
  CUpti_SubscriberHandle subscriber = nullptr;
  OK(cuptiSubscribe(&subscriber, nullptr, nullptr));
  log("limit", CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT);
  log("pinned", CUPTI_ACTIVITY_ATTR_MEM_ALLOCATION_TYPE_HOST_PINNED);
}

SCENARIO(MainThreadExits) {
  const Device device;
  for (int i = 0; i < 100; ++i) Step(device);
  OK(cuStreamSynchronize(device.stream));
  std::thread([] {
    usleep(800'000);
    Log("last");
  }).detach();
  pthread_exit(nullptr);
}

}  // namespace gpurewind::test
