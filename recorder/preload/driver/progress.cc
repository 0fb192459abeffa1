#include "recorder/preload/driver/progress.h"

#include "recorder/preload/coverage.h"
#include "recorder/preload/recording.h"

namespace gpurewind::recorder::preload {
namespace {

constexpr long kDefaultConnections = 8;

PER_PROCESS std::atomic<bool> has_failed = false;
PER_PROCESS std::atomic<bool> has_few_connections = false;

void TurnOff(const char* step, int status) {
  if (has_failed.exchange(true)) return;
  char reason[96];
  std::snprintf(reason, sizeof reason, "stopped when %s failed with error %d", step, status);
  WriteFact("progress_markers", reason);
}

}  // namespace

CUdeviceptr MapProgressWords() {
  if (!GetSettings().layers.progress_markers || has_failed || AnyCaptureIsOpen()) return 0;

  // Read for each context, since a script may set it just before it first uses CUDA.
  if (const char* connections = std::getenv("CUDA_DEVICE_MAX_CONNECTIONS")) {
    if (std::strtol(connections, nullptr, 10) < kDefaultConnections) has_few_connections = true;
  }

  // A registration ends with its context. Each context registers its own view of the same pages,
  // so that destroying one cannot make another's markers fault.
  constexpr size_t kSize = schema::kProgressWords * sizeof(Time);
  void* view = mremap(ProgressWords(), 0, kSize, MREMAP_MAYMOVE);
  if (view == MAP_FAILED) {
    TurnOff("mremap", errno);
    return 0;
  }
  CUdeviceptr words = 0;
  CUresult status = Driver().MemHostRegister(view, kSize, CU_MEMHOSTREGISTER_DEVICEMAP);
  if (status == CUDA_SUCCESS) status = Driver().MemHostGetDevicePointer(&words, view, 0U);
  if (status == CUDA_SUCCESS) return words;
  TurnOff("cuMemHostRegister", status);
  return 0;
}

bool MayMarkCollectives() {
  if (has_few_connections) NoteUncovered(Uncovered::kCollectiveMarkers);
  return !has_few_connections;
}

void MarkProgress(Stream& stream) {
  const Context& context = *stream.context;
  // A captured marker would write its stale time at every launch of the graph.
  if (context.progress_words == 0 || stream.index >= schema::kProgressWords || has_failed ||
      AnyCaptureIsOpen() || CurrentContext() != &context) {
    return;
  }
  stream.unmarked_operations.store(0, std::memory_order_relaxed);
  const CUresult status = Driver().StreamWriteValue64(
      stream.handle, context.progress_words + stream.index * sizeof(Time), Now(), 0U);
  if (status != CUDA_SUCCESS) TurnOff("cuStreamWriteValue64", status);
}

}  // namespace gpurewind::recorder::preload
