// How a device runs streams: its clock, its queues, and what events and markers do to them.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <functional>

#include "tools/gpu_check/probe/probe.h"

namespace gpurewind::replay::gpu {
namespace {

void Mark(CUstream stream, CUdeviceptr word, cuuint64_t value) {
  static const auto kWriteValue = GPUREWIND_FIND_CALL(StreamWriteValue64, 11070);
  kWriteValue(stream, word, value, 0U);
}

// How many launches return while the first kernel runs, each followed by `extra`.
int QueueDepth(Probe& probe, const std::function<void()>& extra) {
  constexpr int kBeyondAnyQueue = 20'000;
  probe.stamps[0] = {};
  probe.Launch(700 * kMillisecond, 0);
  int depth = 0;
  for (; !probe.stamps[0].AreWritten() && depth < kBeyondAnyQueue; ++depth) {
    probe.Launch(0, 1);
    extra();
  }
  probe.Wait();
  return depth;
}

constexpr int kRepeats = 400;

// Of each `item` among many, which are all queued before the stream gets to them.
void SayCosts(Probe& probe, std::string_view name, const std::function<void(int)>& item) {
  probe.Launch(100 * kMillisecond, 0);
  const Time host = TimeOf([&] {
    for (int number = 1; number <= kRepeats; ++number) item(number);
  });
  probe.Launch(0, 1);
  probe.Wait();
  Say(fmt::format("{}_host", name), host / kRepeats);
  Say(fmt::format("{}_device", name), (probe.stamps[1].start - probe.stamps[0].end) / kRepeats);
}

}  // namespace

void AskTimer(Probe& probe) {
  const Stamps& stamps = probe.stamps[0];
  // The shortest wait lasts until the clock next moves.
  uint64_t tick = UINT64_MAX;
  for (int i = 0; i < 100; ++i) {
    probe.Launch(1, 0);
    probe.Wait();
    tick = std::min(tick, stamps.end - stamps.start);
  }
  Say("tick", tick);
  Say("latency", probe.timer.latency());
  Say("gap", probe.timer.gap());
  const Event start = probe.timed_events.Record(probe.stream);
  probe.Launch(100 * kMillisecond, 0);
  const Event end = probe.timed_events.Record(probe.stream);
  probe.Wait();
  Say("by_stamps", stamps.end - stamps.start);
  Say("by_events", NanosecondsBetween(start, end));
}

void AskQueue(Probe& probe) {
  Say("kernels", QueueDepth(probe, [] {}));
  Say("with_events", QueueDepth(probe, [&] { probe.timed_events.Record(probe.stream); }));
  Say("with_markers",
      QueueDepth(probe, [&] { Mark(probe.stream, DeviceAddress(&probe.stamps[2]), 1); }));
}

// As the recorder's: written by the stream into a second view of a file that outlives the process.
void AskMarkers(Probe& probe) {
  constexpr size_t kPage = 4096;
  char path[] = "/dev/shm/gpu-probe-XXXXXX";
  const int file = mkstemp(path);
  if (file < 0) throw std::runtime_error("cannot create a file in /dev/shm");
  void* page = posix_fallocate(file, 0, kPage) == 0
                   ? mmap(nullptr, kPage, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                   : MAP_FAILED;
  unlink(path);
  if (page != MAP_FAILED) page = mremap(page, 0, kPage, MREMAP_MAYMOVE);
  if (page == MAP_FAILED) throw std::runtime_error("cannot map a file of /dev/shm twice");
  CUdeviceptr word = 0;
  Cuda().MemHostRegister(page, kPage, CU_MEMHOSTREGISTER_DEVICEMAP);
  Cuda().MemHostGetDevicePointer(&word, page, 0U);

  SayCosts(probe, "marker", [&](int number) { Mark(probe.stream, word, number); });
  uint64_t seen = 0;
  Say("arrived", pread(file, &seen, sizeof seen, 0) > 0 && seen == kRepeats ? 1 : 0);
}

// Whether a kernel starts beside a long one that another stream was given just before. Streams
// share hardware queues, so each of more streams than there are queues gets its turn.
void AskOverlap(Probe& probe) {
  constexpr int kStreams = 10;
  std::vector<CUstream> others(kStreams);
  std::ranges::generate(others, CreateStream);
  const CUdeviceptr word = DeviceAddress(&probe.stamps[2]);
  const auto overlaps = [&](const std::function<void()>& behind_long_kernel) {
    return std::ranges::count_if(others, [&](CUstream other) {
      // A host that was held up for as long as the kernel ran would show no overlap either.
      for (Time length = 10 * kMillisecond;; length *= 2) {
        const Time took = TimeOf([&] {
          probe.Launch(length, 0);
          behind_long_kernel();
          probe.timer.Launch(other, 0, probe.stamps[1]);
        });
        Cuda().CtxSynchronize();
        if (took < length / 2 || length > 200 * kMillisecond) break;
      }
      return probe.stamps[1].start < probe.stamps[0].end;
    });
  };
  Say("streams", kStreams);
  Say("alone", overlaps([] {}));
  Say("with_event", overlaps([&] { probe.plain_events.Record(probe.stream); }));
  Say("with_marker", overlaps([&] { Mark(probe.stream, word, 1); }));
}

void AskEvents(Probe& probe) {
  std::vector<Event> held;
  SayCosts(probe, "timed", [&](int) { held.push_back(probe.timed_events.Record(probe.stream)); });
  SayCosts(probe, "plain", [&](int) { held.push_back(probe.plain_events.Record(probe.stream)); });
}

// A ring, in which each stream waits for its neighbour's kernel of the round before.
void AskManyStreams(Probe& probe) {
  constexpr size_t kStreams = 16;
  constexpr int kRounds = 4;
  constexpr Time kLength = 10 * kMillisecond;
  std::vector<CUstream> streams(kStreams);
  std::ranges::generate(streams, CreateStream);
  std::vector<Event> last_round;
  Say("ideal", kRounds * kLength);
  Say("took", TimeOf([&] {
        for (int round = 0; round < kRounds; ++round) {
          std::vector<Event> this_round;
          for (size_t i = 0; i < kStreams; ++i) {
            if (round > 0)
              Cuda().StreamWaitEvent(streams[i], last_round[(i + 1) % kStreams].get(), 0U);
            probe.timer.Launch(streams[i], kLength, probe.stamps[i % probe.stamps.size()]);
            this_round.push_back(probe.plain_events.Record(streams[i]));
          }
          last_round = std::move(this_round);
        }
        Cuda().CtxSynchronize();
      }));
}

}  // namespace gpurewind::replay::gpu
