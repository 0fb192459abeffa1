// Asks the driver the questions that its documentation leaves open. Each answer is a line
// "NAME NUMBER"; sizes are bytes, and times nanoseconds.
//
// usage: gpu_probe QUESTION [NUMBER]
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <functional>
#include <thread>

#include "replay/allocators/allocator.h"
#include "replay/gpu/events.h"
#include "replay/gpu/pages.h"
#include "replay/gpu/timer_kernel.h"

namespace gpurewind::gpu {
namespace {

constexpr Time kMillisecond = 1'000'000;

void Say(std::string_view name, auto value) {
  fmt::print("{} {}\n", name, value);
  std::fflush(stdout);
}

class Probe {
 public:
  void Device(uint64_t) const {
    int value = 0;
    Cuda().DeviceGetCount(&value);
    Say("gpus", value);
    Cuda().DriverGetVersion(&value);
    Say("driver", value);
    Say("memory", gpu_.total_memory);
    Say("name", gpu_.name);
  }

  void Timer(uint64_t) {
    // The shortest wait lasts until the clock next moves.
    uint64_t tick = UINT64_MAX;
    for (int i = 0; i < 100; ++i) tick = std::min(tick, Hold(1));
    Say("tick", tick);
    Say("latency", timer_.latency());
    Say("gap", timer_.gap());
    const Event start = events_.Record(stream_);
    timer_.Launch(stream_, 100 * kMillisecond, stamps_[0]);
    const Event end = events_.Record(stream_);
    Cuda().StreamSynchronize(stream_);
    Say("by_stamps", stamps_[0].end - stamps_[0].start);
    Say("by_events", NanosecondsBetween(start, end));
  }

  void Queue(uint64_t) {
    Say("kernels", Depth([] {}));
    Say("with_events", Depth([&] { events_.Record(stream_); }));
    Say("with_markers", Depth([&] { Mark(DeviceAddress(&stamps_[2]), 1); }));
  }

  // As the recorder's: written by the stream into a file that outlives the process.
  void Markers(uint64_t) {
    constexpr size_t kPage = 4096;
    constexpr int kMarkers = 400;
    const int file = open("/dev/shm", O_TMPFILE | O_RDWR, S_IRUSR | S_IWUSR);
    if (file < 0 || ftruncate(file, kPage) != 0) throw std::runtime_error("cannot use /dev/shm");
    void* page = mmap(nullptr, kPage, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CUdeviceptr word = 0;
    Cuda().MemHostRegister(page, kPage, CU_MEMHOSTREGISTER_DEVICEMAP);
    Cuda().MemHostGetDevicePointer(&word, page, 0U);

    timer_.Launch(stream_, 100 * kMillisecond, stamps_[0]);
    const Time start = schema::Now();
    for (int marker = 1; marker <= kMarkers; ++marker) Mark(word, marker);
    Say("host_cost", (schema::Now() - start) / kMarkers);
    timer_.Launch(stream_, 0, stamps_[1]);
    Cuda().StreamSynchronize(stream_);
    Say("device_cost", (stamps_[1].start - stamps_[0].end) / kMarkers);
    uint64_t seen = 0;
    Say("arrived", pread(file, &seen, sizeof seen, 0) > 0 && seen == kMarkers ? 1 : 0);
  }

  void Pool(uint64_t) const {
    CUmemoryPool pool = nullptr;
    GPUREWIND_FIND_CALL(DeviceGetDefaultMemPool, 11020)(&pool, gpu_.device);
    const auto reserved = [&] {
      cuuint64_t bytes = 0;
      Cuda().MemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes);
      return bytes;
    };
    CUdeviceptr small = 0;
    CUdeviceptr large = 0;
    Cuda().MemAllocFromPoolAsync(&small, 1, pool, stream_);
    Say("after_one_byte", reserved());
    Cuda().MemAllocFromPoolAsync(&large, 40 * kMiB, pool, stream_);
    Say("after_40_mib", reserved());
    for (const CUdeviceptr address : {small, large}) Cuda().MemFreeAsync(address, stream_);
    Cuda().StreamSynchronize(stream_);
    Say("after_freeing", reserved());
    Say("granularity", Pages(gpus_).granularity());
  }

  void Address(uint64_t) const { Say("address", AllocateIn(0, kBlock)); }

  // Whether memory can be put at an address that another process had.
  void Claim(uint64_t address) const {
    Pages pages(gpus_);
    pages.Claim({{address, address + kBlock}});
    const bool has_it = pages.IsClaimed(address, kBlock) && pages.Acquire(gpu_, address, kBlock);
    if (has_it) Cuda().MemsetD8Async(address, 0, kBlock, stream_);
    Cuda().StreamSynchronize(stream_);
    Say("claimed", has_it ? 1 : 0);
  }

  void Launches(uint64_t count) {
    constexpr uint64_t kBatch = 256;
    Time quickest = kNever;
    for (uint64_t done = 0; done < count; done += kBatch) {
      const Time start = schema::Now();
      for (uint64_t i = 0; i < kBatch; ++i) timer_.Launch(stream_, 0, stamps_[0]);
      quickest = std::min(quickest, schema::Now() - start);
      Cuda().StreamSynchronize(stream_);
    }
    Say("each", quickest / kBatch);
  }

  // Dies with one kernel still running, behind `count` that have finished.
  void Hang(uint64_t count) {
    for (uint64_t i = 0; i < count; ++i) timer_.Launch(stream_, 0, stamps_[0]);
    timer_.Launch(stream_, 60'000 * kMillisecond, stamps_[1]);
    std::this_thread::sleep_for(std::chrono::seconds(4));
    raise(SIGKILL);
  }

 private:
  static constexpr int64_t kBlock = 64 * kMiB;

  uint64_t Hold(Time length) {
    timer_.Launch(stream_, length, stamps_[0]);
    Cuda().StreamSynchronize(stream_);
    return stamps_[0].end - stamps_[0].start;
  }

  void Mark(CUdeviceptr word, cuuint64_t value) const { write_value_(stream_, word, value, 0U); }

  // How many launches return while the first kernel runs, each followed by `extra`.
  int Depth(const std::function<void()>& extra) {
    constexpr int kBeyondAnyQueue = 20'000;
    stamps_[0] = {};
    timer_.Launch(stream_, 700 * kMillisecond, stamps_[0]);
    int depth = 0;
    for (; !stamps_[0].AreWritten() && depth < kBeyondAnyQueue; ++depth) {
      timer_.Launch(stream_, 0, stamps_[1]);
      extra();
    }
    Cuda().StreamSynchronize(stream_);
    return depth;
  }

  Gpus gpus_{{{0, 0}}};
  const Gpu& gpu_ = gpus_.Use(0);
  CUstream stream_ = gpu_.utility_stream;
  std::span<Stamps> stamps_ = AllocateStamps(TimerKernel::kScratchStamps);
  TimerKernel timer_{gpu_, stamps_};
  EventPool events_{CU_EVENT_DEFAULT};
  DriverCall<PFN_cuStreamWriteValue64_v11070> write_value_ =
      GPUREWIND_FIND_CALL(StreamWriteValue64, 11070);
};

int Main(std::string_view question, uint64_t number) {
  const std::map<std::string_view, std::function<void(Probe&, uint64_t)>> questions = {
      {"device", &Probe::Device},   {"timer", &Probe::Timer},       {"queue", &Probe::Queue},
      {"markers", &Probe::Markers}, {"pool", &Probe::Pool},         {"address", &Probe::Address},
      {"claim", &Probe::Claim},     {"launches", &Probe::Launches}, {"hang", &Probe::Hang}};
  if (!questions.contains(question)) throw std::runtime_error("no such question");
  if (const Status loaded = LoadDriver(); !loaded.ok()) throw std::runtime_error(loaded.message());
  Probe probe;
  questions.at(question)(probe, number);
  return 0;
}

}  // namespace
}  // namespace gpurewind::gpu

int main(int argc, char** argv) try {
  return gpurewind::gpu::Main(argc > 1 ? argv[1] : "",
                              argc > 2 ? std::strtoull(argv[2], nullptr, 10) : 0);
} catch (const std::exception& error) {
  std::fprintf(stderr, "gpu_probe: %s\n", error.what());
  return 1;
}
