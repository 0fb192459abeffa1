// A training loop whose host runs ahead of the device until it runs out of memory.
//
// Each batch comes from the stream-ordered pool on a loading stream, and is freed on the compute
// stream after its last use. CUDA may give that memory to the loading stream only once the free has
// been reached, or by making the loader wait, which this job forbids so that loading overlaps
// compute. Every step that the host is ahead therefore holds one more batch.
//
// usage: run_ahead [--max-inflight N] [--steps N]
#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <thread>
#include <vector>

namespace {

constexpr int kLayers = 8;
constexpr int kBatchesThatFit = 48;
constexpr int kThreadsPerBlock = 256;
constexpr size_t kBatchUnit = 32 << 20;
constexpr auto kHostWorkPerStep = std::chrono::microseconds(500);

__global__ void LoadBatch(float* batch, int step) {
  const size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  batch[i] = static_cast<float>((i + step) % 97);
}

// Far slower than growing the pool, so that a real device falls behind too.
__global__ void ApplyLayer(float* batch) {
  const size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  float value = batch[i];
  for (int round = 0; round < 400; ++round) value = value * 0.999f + 0.5f;
  batch[i] = value;
}

void Check(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "run_ahead: %s: %s\n", what, cudaGetErrorString(status));
  std::exit(1);
}

// The fix: before each launch, wait for the one `limit` launches back.
class Window {
 public:
  explicit Window(int limit) : events_(limit) {
    for (cudaEvent_t& event : events_) {
      Check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreate");
    }
  }

  template <typename Launch>
  void Run(cudaStream_t stream, Launch launch) {
    const cudaEvent_t event = events_.empty() ? nullptr : events_[launched_++ % events_.size()];
    if (event != nullptr) Check(cudaEventSynchronize(event), "cudaEventSynchronize");
    launch();
    Check(cudaGetLastError(), "launch");
    if (event != nullptr) Check(cudaEventRecord(event, stream), "cudaEventRecord");
  }

 private:
  std::vector<cudaEvent_t> events_;
  size_t launched_ = 0;
};

void ConfigurePool() {
  cudaMemPool_t pool = nullptr;
  uint64_t keep_everything = UINT64_MAX;
  int off = 0;
  Check(cudaDeviceGetDefaultMemPool(&pool, 0), "cudaDeviceGetDefaultMemPool");
  Check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_everything),
        "cudaMemPoolSetAttribute");
  Check(cudaMemPoolSetAttribute(pool, cudaMemPoolReuseAllowInternalDependencies, &off),
        "cudaMemPoolSetAttribute");
}

}  // namespace

int main(int argc, char** argv) {
  int limit = 0;
  int steps = 240;
  for (int i = 1; i < argc; i += 2) {
    const std::string_view flag = argv[i];
    if ((flag != "--max-inflight" && flag != "--steps") || i + 1 == argc ||
        std::atoi(argv[i + 1]) < 1) {
      std::fputs("usage: run_ahead [--max-inflight N] [--steps N]\n", stderr);
      return 2;
    }
    (flag == "--steps" ? steps : limit) = std::atoi(argv[i + 1]);
  }

  cudaDeviceProp device{};
  size_t free = 0;
  size_t total = 0;
  Check(cudaGetDeviceProperties(&device, 0), "cudaGetDeviceProperties");
  Check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  const size_t bytes = std::max<size_t>(free / kBatchesThatFit / kBatchUnit, 1) * kBatchUnit;
  const auto blocks = static_cast<unsigned>(bytes / sizeof(float) / kThreadsPerBlock);
  std::printf("run_ahead: %d steps of %zu MiB on %s\n", steps, bytes >> 20, device.name);
  std::fflush(stdout);

  ConfigurePool();
  cudaStream_t loading = nullptr;
  cudaStream_t compute = nullptr;
  cudaEvent_t loaded = nullptr;
  Check(cudaStreamCreateWithFlags(&loading, cudaStreamNonBlocking), "cudaStreamCreate");
  Check(cudaStreamCreateWithFlags(&compute, cudaStreamNonBlocking), "cudaStreamCreate");
  Check(cudaEventCreateWithFlags(&loaded, cudaEventDisableTiming), "cudaEventCreate");
  Window window(limit);

  for (int step = 0; step < steps; ++step) {
    std::this_thread::sleep_for(kHostWorkPerStep);
    float* batch = nullptr;
    if (const cudaError_t status = cudaMallocAsync(&batch, bytes, loading); status != cudaSuccess) {
      std::fprintf(stderr, "run_ahead: step %d: %s\n", step, cudaGetErrorString(status));
      return 1;
    }
    window.Run(loading, [&] { LoadBatch<<<blocks, kThreadsPerBlock, 0, loading>>>(batch, step); });
    Check(cudaEventRecord(loaded, loading), "cudaEventRecord");
    Check(cudaStreamWaitEvent(compute, loaded), "cudaStreamWaitEvent");
    for (int layer = 0; layer < kLayers; ++layer) {
      window.Run(compute, [&] { ApplyLayer<<<blocks, kThreadsPerBlock, 0, compute>>>(batch); });
    }
    Check(cudaFreeAsync(batch, compute), "cudaFreeAsync");
    // As most scripts do, make sure of the first step before letting the rest go.
    if (step == 0) Check(cudaStreamSynchronize(compute), "first step");
  }
  Check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  std::printf("run_ahead: finished %d steps\n", steps);
  return 0;
}
