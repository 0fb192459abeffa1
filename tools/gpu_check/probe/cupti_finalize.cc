// Whether a process survives cuptiFinalize, called as CUPTI's header describes: at the exit of a
// driver call. The recorder never calls it, so this traces by itself, and must not be recorded.
#include <cupti.h>
#include <dlfcn.h>

#include <atomic>
#include <thread>
#include <utility>

#include "tools/gpu_check/probe/probe.h"

namespace gpurewind::replay::gpu {
namespace {

constexpr int kNodes = 100;
constexpr int kRounds = 20;
constexpr size_t kBufferBytes = 1 << 20;

std::atomic<int64_t> timed_kernels = 0;
thread_local bool should_finalize = false;
std::atomic<int> finalize_status = -1;

void* FindInCupti(const char* name) {
  static void* const kLibrary = dlopen("libcupti.so.13", RTLD_LAZY);
  void* function = kLibrary != nullptr ? dlsym(kLibrary, name) : nullptr;
  if (function == nullptr) throw std::runtime_error(fmt::format("cannot load {}", name));
  return function;
}

#define GPUREWIND_CUPTI(name) reinterpret_cast<decltype(&cupti##name)>(FindInCupti("cupti" #name))

void Require(CUptiResult status) {
  if (status == CUPTI_SUCCESS) return;
  throw std::runtime_error(fmt::format("CUPTI gave error {}", static_cast<int>(status)));
}

void GiveBuffer(uint8_t** buffer, size_t* size, size_t* most_records) {
  *buffer = new uint8_t[kBufferBytes];
  *size = kBufferBytes;
  *most_records = 0;
}

void CountKernels(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*size*/,
                  size_t used) {
  const auto next_record = GPUREWIND_CUPTI(ActivityGetNextRecord);
  for (CUpti_Activity* record = nullptr; next_record(buffer, used, &record) == CUPTI_SUCCESS;) {
    if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) continue;
    if (reinterpret_cast<const CUpti_ActivityKernel9*>(record)->end != 0) ++timed_kernels;
  }
  delete[] buffer;
}

void OnDriverCall(void* /*user*/, CUpti_CallbackDomain /*domain*/, CUpti_CallbackId /*id*/,
                  const void* data) {
  const bool is_exit = static_cast<const CUpti_CallbackData*>(data)->callbackSite == CUPTI_API_EXIT;
  if (is_exit && std::exchange(should_finalize, false)) {
    finalize_status = GPUREWIND_CUPTI(Finalize)();
  }
}

void StartTracing() {
  CUpti_SubscriberHandle subscriber = nullptr;
  Require(GPUREWIND_CUPTI(Subscribe)(&subscriber, OnDriverCall, nullptr));
  Require(GPUREWIND_CUPTI(EnableDomain)(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API));
  Require(GPUREWIND_CUPTI(ActivityRegisterCallbacks)(GiveBuffer, CountKernels));
  Require(GPUREWIND_CUPTI(ActivityEnable)(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
}

void SayTimedKernels(std::string_view name) {
  Require(GPUREWIND_CUPTI(ActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
  Say(name, timed_kernels.exchange(0));
}

// Runs the graph and as many single kernels, and gives the shortest time of such a launch.
Time Work(const Probe& probe, CUgraphExec graph) {
  Time quickest = kNever;
  for (int round = 0; round < kRounds; ++round) {
    probe.launch_graph(graph, probe.stream);
    quickest = std::min(quickest, TimeOf([&] {
                          for (int i = 0; i < kNodes; ++i) probe.Launch(0, 0);
                        }));
    probe.Wait();
  }
  return quickest / kNodes;
}

}  // namespace

void AskCuptiFinalize(Probe& probe) {
  Say("kernels", 2 * kRounds * kNodes);
  Say("launch_before", Work(probe, probe.CaptureGraph(kNodes)));
  StartTracing();
  CUgraphExec graph = probe.CaptureGraph(kNodes);
  Say("launch_traced", Work(probe, graph));
  SayTimedKernels("first_session");
  // As far as the recorder goes.
  Require(GPUREWIND_CUPTI(ActivityDisable)(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
  Say("launch_disabled", Work(probe, graph));
  const int64_t free = Gpus::FreeMemory();
  {
    const bool is_busy = probe.numbers.at(0) != 0;
    const std::jthread other([&](const std::stop_token& stop) {
      probe.gpus.Use(0);
      for (CUstream stream = CreateStream(); is_busy && !stop.stop_requested();) {
        probe.timer.Launch(stream, 0, probe.stamps[1]);
      }
    });
    for (int round = 0; round < kRounds; ++round) {
      if (is_busy) probe.launch_graph(graph, probe.stream);
      should_finalize = round == kRounds / 2;
      probe.Launch(kMillisecond, 0);
      probe.Wait();
    }
  }
  Cuda().CtxSynchronize();
  Say("status", finalize_status.load());
  Say("memory_returned", Gpus::FreeMemory() - free);
  Say("launch_finalized", Work(probe, graph));
  timed_kernels = 0;
  StartTracing();
  Work(probe, graph);
  SayTimedKernels("second_session");
}

}  // namespace gpurewind::replay::gpu
