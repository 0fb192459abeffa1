// Questions to the driver that its documentation leaves open. Each answer is a line "NAME NUMBER";
// sizes are bytes, and times nanoseconds.
#pragma once

#include <fmt/format.h>

#include <span>
#include <vector>

#include "base/units.h"
#include "replay/gpu/device/events.h"
#include "replay/gpu/device/timer_kernel.h"
#include "schema/records.h"

namespace gpurewind::replay::gpu {

// The first GPU, with its context current, and the question's numbers.
struct Probe {
  // Of the timer kernel, on `stream`.
  void Launch(Time length, size_t stamp) const { timer.Launch(stream, length, stamps[stamp]); }
  void Wait() const { Cuda().StreamSynchronize(stream); }
  // A chain of the shortest kernels.
  CUgraphExec CaptureGraph(int nodes) const;

  std::vector<uint64_t> numbers;
  Gpus gpus{{{0, 0}}};
  const Gpu& gpu = gpus.Use(0);
  CUstream stream = gpu.utility_stream;
  std::span<Stamps> stamps = AllocateStamps(TimerKernel::kScratchStamps);
  TimerKernel timer{gpu, stamps};
  EventPool timed_events{CU_EVENT_DEFAULT};
  EventPool plain_events{CU_EVENT_DISABLE_TIMING};
  DriverCall<PFN_cuGraphLaunch_v10000> launch_graph = GPUREWIND_FIND_CALL(GraphLaunch, 10000);
};

void Say(std::string_view name, auto value) {
  fmt::print("{} {}\n", name, value);
  std::fflush(stdout);
}

Time TimeOf(const auto& action) {
  const Time start = schema::Now();
  action();
  return schema::Now() - start;
}

CUstream CreateStream();

// streams.cc
void AskTimer(Probe& probe);
void AskQueue(Probe& probe);
void AskMarkers(Probe& probe);
void AskOverlap(Probe& probe);
void AskEvents(Probe& probe);
void AskManyStreams(Probe& probe);

// memory.cc
void AskPool(Probe& probe);
void AskFullPool(Probe& probe);
void AskAllocationTimes(Probe& probe);
void AskAddress(Probe& probe);
void AskClaims(Probe& probe);  // numbers: starts and ends, by turns
void AskHints(Probe& probe);   // numbers: an alignment, then as above

// kernel_handles.cc
void AskKernelHandles(Probe& probe);

// workloads.cc
void RunLaunches(Probe& probe);   // numbers: how many
void RunGraphs(Probe& probe);     // numbers: the most kernels, and the most seconds
void RunUntilHung(Probe& probe);  // numbers: the kernels before the hung one, and those behind it

// cupti_finalize.cc
void AskCuptiFinalize(Probe& probe);  // numbers: 1 to have another thread launch meanwhile

}  // namespace gpurewind::replay::gpu
