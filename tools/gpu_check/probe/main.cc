// usage: gpu_probe QUESTION [NUMBER...]
#include <map>

#include "tools/gpu_check/probe/probe.h"

namespace gpurewind::replay::gpu {
namespace {

void AskDevice(Probe& probe) {
  int value = 0;
  Cuda().DeviceGetCount(&value);
  Say("gpus", value);
  Cuda().DriverGetVersion(&value);
  Say("driver", value);
  Say("memory", probe.gpu.total_memory);
  Say("name", probe.gpu.name);
}

void Answer(std::string_view question, std::span<char*> numbers) {
  const std::map<std::string_view, void (*)(Probe&)> questions = {
      {"device", AskDevice},
      {"timer", AskTimer},
      {"queue", AskQueue},
      {"markers", AskMarkers},
      {"overlap", AskOverlap},
      {"events", AskEvents},
      {"many-streams", AskManyStreams},
      {"pool", AskPool},
      {"full-pool", AskFullPool},
      {"allocation-times", AskAllocationTimes},
      {"address", AskAddress},
      {"claims", AskClaims},
      {"hints", AskHints},
      {"kernel-handles", AskKernelHandles},
      {"launches", RunLaunches},
      {"graphs", RunGraphs},
      {"hang", RunUntilHung},
      {"cupti-finalize", AskCuptiFinalize}};
  if (!questions.contains(question)) throw std::runtime_error("no such question");
  if (const Status loaded = LoadDriver(); !loaded.ok()) throw std::runtime_error(loaded.message());
  Probe probe;
  for (const char* number : numbers) probe.numbers.push_back(std::stoull(number));
  questions.at(question)(probe);
}

}  // namespace

CUstream CreateStream() {
  CUstream stream = nullptr;
  Cuda().StreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0);
  return stream;
}

CUgraphExec Probe::CaptureGraph(int nodes) const {
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  GPUREWIND_FIND_CALL(StreamBeginCapture, 10010)(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  for (int node = 0; node < nodes; ++node) Launch(0, 0);
  GPUREWIND_FIND_CALL(StreamEndCapture, 10000)(stream, &graph);
  GPUREWIND_FIND_CALL(GraphInstantiateWithFlags, 11040)(&executable, graph, 0ULL);
  return executable;
}

}  // namespace gpurewind::replay::gpu

int main(int argc, char** argv) try {
  if (argc < 2) throw std::runtime_error("usage: gpu_probe QUESTION [NUMBER...]");
  gpurewind::replay::gpu::Answer(argv[1], {argv + 2, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "gpu_probe: %s\n", error.what());
  return 1;
}
