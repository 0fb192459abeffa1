// jobs/slow_leak.py without PyTorch, on a driver whose calls return at once: 30 times as fast.
// usage: slow_leak EVENTS RESULT.json
#include <fmt/os.h>
#include <fmt/ranges.h>
#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <random>

#include "schema/chunks/trace_folder.h"
#include "schema/rings/ring_layout.h"
#include "tests/benchmarks/null_driver.h"

namespace gpurewind {
namespace {

constexpr uint64_t kLeaks = 200;
constexpr uint64_t kLaunchesInStep = 400;

int64_t OwnMemory(pid_t pid) {
  std::ifstream status(fmt::format("/proc/{}/status", pid));
  for (std::string word; status >> word && word != "RssAnon:";) continue;
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

class Job {
 public:
  void Run(uint64_t wanted_events, const char* result) {
    size_t card = 0;
    size_t total = 0;
    cuMemGetInfo(&card, &total);
    const Result<MappedFile> file = MappedFile::Open(
        schema::ListFiles(std::getenv(schema::kRingFolderVariable), schema::kRingSuffix)->front());
    const auto& ring = file->As<schema::RingHeader>();

    std::vector<std::array<int64_t, 2>> memory;
    int64_t step = 0;
    for (; Step(step); ++step) {
      if (ring.written >= memory.size() * wanted_events / kLeaks) {
        // A sixth of the card is left for the steps, so the leak wins soon after the events are
        // done.
        if (Allocate(card * 5 / 6 / kLeaks) == 0) break;
        memory.push_back({OwnMemory(getpid()), OwnMemory(getppid())});
      }
      // A real device would slow the job. Here, a starved supervisor must not make a gap.
      while (ring.written - ring.sealed > ring.slots / 2) usleep(1000);
    }
    std::vector<std::array<uint64_t, 2>> blocks;
    blocks.reserve(live_.size());
    for (const auto& [address, size] : live_) blocks.push_back({address, size});
    fmt::output_file(result).print(R"({{"events": {}, "steps": {}, "memory": {}, "blocks": {}}})",
                                   ring.written.load(), step, memory, blocks);
  }

 private:
  CUdeviceptr Allocate(size_t size) {
    CUdeviceptr address = 0;
    if (cuMemAlloc(&address, size) != CUDA_SUCCESS) return 0;
    live_[address] = size;
    return address;
  }

  bool Step(int64_t number) {
    nvtxRangePushA(fmt::format("step {}", number).c_str());
    std::array<CUdeviceptr, 8> activations{};
    for (CUdeviceptr& activation : activations) {
      activation = Allocate(512 << random_() % 12);
      if (activation == 0) return false;
      for (uint64_t i = 0; i < kLaunchesInStep / activations.size(); ++i) {
        LaunchThrough(cuLaunchKernel, i);
      }
    }
    for (const CUdeviceptr activation : activations) {
      cuMemFree(activation);
      live_.erase(activation);
    }
    nvtxRangePop();
    return true;
  }

  std::minstd_rand random_{1};
  std::map<CUdeviceptr, size_t> live_;
};

}  // namespace
}  // namespace gpurewind

// NOLINTNEXTLINE(bugprone-exception-escape): a crash fails the soak, as it should.
int main(int argc, char** argv) {
  if (argc != 3) return 2;
  gpurewind::Job().Run(std::stoull(argv[1]), argv[2]);
  return 1;
}
