#include "replay/gpu/device/timer_kernel.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "replay/gpu/device/hold_ptx.h"
#include "schema/records.h"

namespace gpurewind::replay::gpu {

bool Stamps::AreWritten() {
  return std::atomic_ref(end).load() != 0 && std::atomic_ref(start).load() != 0;
}

std::span<Stamps> AllocateStamps(size_t count) {
  return {reinterpret_cast<Stamps*>(AllocatePinned(count * sizeof(Stamps))), count};
}

// With unified addressing, which every 64-bit Linux process has, the two are the same.
CUdeviceptr DeviceAddress(void* pinned) { return reinterpret_cast<CUdeviceptr>(pinned); }

TimerKernel::TimerKernel(const Gpu& gpu, std::span<Stamps> scratch) {
  CUmodule module = nullptr;
  Cuda().ModuleLoadData(&module, kHoldPtx);
  Cuda().ModuleGetFunction(&function_, module, "gpurewind_hold");
  MeasureLatency(gpu.utility_stream, scratch.first(scratch.size() / 2));
  MeasureGap(gpu.utility_stream, scratch.last(scratch.size() / 2));
}

void TimerKernel::Launch(CUstream stream, Time length, Stamps& stamps) const {
  auto nanoseconds = static_cast<uint64_t>(std::max<Time>(length, 0));
  CUdeviceptr address = DeviceAddress(&stamps);
  void* arguments[] = {&nanoseconds, &address};
  Cuda().LaunchKernel(function_, 1U, 1U, 1U, 1U, 1U, 1U, 0U, stream, arguments, nullptr);
}

// A kernel starts after its launch begins, and ends before a wait for it does. The tightest of
// those bounds place the device's clock.
void TimerKernel::MeasureLatency(CUstream stream, std::span<Stamps> scratch) {
  Time lowest = -kNever;
  Time highest = kNever;
  for (Stamps& stamps : scratch) {
    const Time before = schema::Now();
    Launch(stream, 0, stamps);
    Cuda().StreamSynchronize(stream);
    highest = std::min(highest, schema::Now() - static_cast<Time>(stamps.end));
    lowest = std::max(lowest, before - static_cast<Time>(stamps.start));
  }
  if (!scratch.back().AreWritten()) throw std::runtime_error("the timer kernel wrote no times");
  latency_ = std::max<Time>(highest - lowest, 0) / 2;
  clock_offset_ = lowest + latency_;
}

void TimerKernel::MeasureGap(CUstream stream, std::span<Stamps> scratch) {
  // Long enough for the others to queue up behind it.
  constexpr Time kHeadStart = 1'000'000;
  for (Stamps& stamps : scratch) Launch(stream, &stamps == scratch.data() ? kHeadStart : 0, stamps);
  Cuda().StreamSynchronize(stream);
  std::vector<Time> gaps;
  for (size_t i = 1; i < scratch.size(); ++i) {
    gaps.push_back(static_cast<Time>(scratch[i].start - scratch[i - 1].end));
  }
  std::ranges::sort(gaps);
  gap_ = std::max<Time>(gaps[gaps.size() / 2], 0);
}

}  // namespace gpurewind::replay::gpu
