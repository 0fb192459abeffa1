// Jobs to run with and without the recorder.
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "schema/records.h"
#include "tools/gpu_check/probe/probe.h"

namespace gpurewind::replay::gpu {
namespace {

// The launching thread is left out, since it spins while it waits for the device.
Time OtherThreadsCpuTime() {
  const Time own = schema::ReadClock(CLOCK_THREAD_CPUTIME_ID);
  return schema::ReadClock(CLOCK_PROCESS_CPUTIME_ID) - own;
}

int64_t PeakHostMemory() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

}  // namespace

void RunLaunches(Probe& probe) {
  constexpr int kBatch = 256;
  Time quickest = kNever;
  for (uint64_t done = 0; done < probe.numbers.at(0); done += kBatch) {
    quickest = std::min(quickest, TimeOf([&] {
                          for (int i = 0; i < kBatch; ++i) probe.Launch(0, 0);
                        }));
    probe.Wait();
  }
  Say("each", quickest / kBatch);
}

// Launches a large graph again and again, and says after each stretch what that has come to cost.
void RunGraphs(Probe& probe) {
  constexpr int kNodes = 1000;
  constexpr int kStretches = 10;
  constexpr int kLaunchesPerWait = 5;
  const auto kernels_per_stretch = static_cast<int64_t>(probe.numbers.at(0) / kStretches);
  const auto time_per_stretch =
      static_cast<Time>(probe.numbers.at(1)) * 1000 * kMillisecond / kStretches;
  CUgraphExec graph = probe.CaptureGraph(kNodes);
  probe.launch_graph(graph, probe.stream);
  probe.Wait();
  Say("free_at_start", Gpus::FreeMemory());

  for (int stretch = 0; stretch < kStretches; ++stretch) {
    const Time start = schema::Now();
    const Time cpu_at_start = OtherThreadsCpuTime();
    Time in_launches = 0;
    int64_t launches = 0;
    do {
      for (int i = 0; i < kLaunchesPerWait; ++i, ++launches) {
        in_launches += TimeOf([&] { probe.launch_graph(graph, probe.stream); });
      }
      probe.Wait();
    } while (launches * kNodes < kernels_per_stretch && schema::Now() - start < time_per_stretch);
    Say("kernels", launches * kNodes);
    Say("graph_time", (schema::Now() - start) / launches);
    Say("launch_time", in_launches / launches);
    Say("background_cpu", (OtherThreadsCpuTime() - cpu_at_start) / launches);
    Say("free", Gpus::FreeMemory());
    Say("host_memory", PeakHostMemory());
  }
}

// Dies with one kernel still running. If enough come behind it, a launch is blocked by then.
void RunUntilHung(Probe& probe) {
  for (uint64_t i = 0; i < probe.numbers.at(0); ++i) probe.Launch(0, 0);
  probe.Launch(30'000 * kMillisecond, 1);
  const std::jthread killer([] {
    std::this_thread::sleep_for(std::chrono::seconds(4));
    raise(SIGKILL);
  });
  for (uint64_t i = 0; i < probe.numbers.at(1); ++i) probe.Launch(0, 0);
}

}  // namespace gpurewind::replay::gpu
