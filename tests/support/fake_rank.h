// Makes the chunks that a training process would, far faster than any job could.
#pragma once

#include <map>
#include <random>

#include "schema/chunks/source_writer.h"
#include "schema/rings/ring_layout.h"

namespace gpurewind::test {

// Each step allocates, launches 16 kernels and an all-reduce, and frees. Its chunk ends with the
// work still queued: the device times come with the next.
class FakeRank {
 public:
  static constexpr Time kStepLength = 1'000'000;
  static constexpr int kRecordsInStep = 90;
  static constexpr int64_t kLeak = 4096;  // in every tenth step

  FakeRank(const schema::Source& source, int32_t rank, int32_t ranks)
      : chunk_{source}, random_(rank) {
    uint32_t id = 0;
    for (const char* text : {"cuLaunchKernel", "gemm", "ncclDevKernel_AllReduce", "all_reduce",
                             "step", "cuStreamSynchronize", "train.py", "leak", "forward"}) {
      Write(kDefinitions, schema::Blob(++id), text);
    }
    for (const uint32_t stack : {kLeakSite, kForwardSite}) {
      const schema::Frame frame(kFile, kFile + stack, 10 * stack);
      Write(kDefinitions, schema::Stack(stack), {reinterpret_cast<const char*>(&frame), 12});
    }
    Write(kDefinitions, schema::ProcessStart(now_, source.pid, 1, rank, kFile, false));
    Write(kDefinitions, schema::DeviceInfo(int64_t{1} << 36, 0, 0, 0));
    Write(kDefinitions, schema::StreamInfo(7, 0, 0, 0, 0));
    Write(kDefinitions, schema::StreamInfo(8, 1, 0, 0, 0));
    Write(kDefinitions, schema::CommunicatorInfo(42, 0, 0, rank, ranks, 0));
    Write(kMain, schema::ThreadStart(source.pid, 0));
  }

  void Step() {
    for (const schema::Activity& done : std::exchange(queued_, {})) Write(kTimes, done);
    const Time start = now_ = ++steps_ * kStepLength;
    const uint64_t range = Write(kMain, schema::RangeBegin(now_, kStep, 0, {}));
    if (steps_ % 10 == 0) Allocate(kLeak, kLeakSite);
    for (int layer = 1; layer <= 16; ++layer) {
      const uint64_t block = Allocate(512 << random_() % 8, kForwardSite);
      Launch(kGemm, 0, start + layer * kStepLength / 20);
      if (const uint64_t old = std::exchange(kept_[random_() % 8], block)) {
        Write(kMain, Change(schema::MemoryAction::Free, old, kUnknownSize, 0));
        live_.erase(old);
      }
    }
    Write(kMain, schema::CollectiveCall(Tick(), 42, steps_, 1024, kAllReduce, 0, 0, 0, -1));
    Launch(kNccl, 0, start + kStepLength * 9 / 10);
    Write(kMain, schema::RangeEnd(Tick(), range, 0));
  }

  // Another thread launches a kernel that never ends, and waits for it. Returns when it began to.
  Time Hang() {
    Write(kWaiter, schema::ThreadStart(2, 0));
    const uint64_t launch = Write(kWaiter, Entry(kLaunch, kGemm, 1, schema::CallKind::Kernel));
    Write(kWaiter, schema::CallResult(Tick(), launch, 0, ++correlation_));
    Write(kWaiter, Entry(kSynchronize, 0, 1, schema::CallKind::StreamSynchronize));
    return now_;
  }

  void LoseRecords(uint64_t count) { next_[kMain] += count; }

  Status Flush(const schema::ChunkSink& store) {
    std::ranges::sort(chunk_.slices, {}, &schema::Slice::ring);
    chunk_.complete_until = Tick();
    const Status status = store(chunk_);
    chunk_.slices.clear();
    return status;
  }

  int64_t steps() const { return steps_; }
  const std::map<uint64_t, int64_t>& live() const { return live_; }  // sizes by address

 private:
  enum : uint32_t { kDefinitions, kMain, kTimes, kWaiter };
  enum : uint32_t { kLaunch = 1, kGemm, kNccl, kAllReduce, kStep, kSynchronize, kFile };
  enum : uint32_t { kLeakSite = 1, kForwardSite };

  Time Tick() { return now_ += 500 + static_cast<Time>(random_() % 1000); }

  template <typename T>
  uint64_t Write(uint32_t ring, const T& record, std::string_view tail = {}) {
    auto slice = std::ranges::find(chunk_.slices, ring, &schema::Slice::ring);
    if (slice == chunk_.slices.end()) slice = chunk_.slices.insert(slice, {ring, next_[ring]});
    slice->Append(record, tail);
    return next_[ring]++;
  }

  schema::CallEntry Entry(uint32_t name, uint32_t label, uint32_t stream, schema::CallKind kind) {
    return {Tick(), 0, 256, name, label, kForwardSite, stream, 0, kind, 0};
  }

  void Launch(uint32_t kernel, uint32_t stream, Time start) {
    const uint64_t entry = Write(kMain, Entry(kLaunch, kernel, stream, schema::CallKind::Kernel));
    Write(kMain, schema::CallResult(Tick(), entry, 0, ++correlation_));
    queued_.emplace_back(start, start + kStepLength / 20, 256, 7 + stream, correlation_, kernel,
                         kNoIndex, 0, schema::OperationKind::Kernel, schema::Timing::Measured);
  }

  schema::MemoryChange Change(schema::MemoryAction action, uint64_t address, int64_t bytes,
                              uint32_t stack) {
    return {Tick(), address, bytes, kUnknownSize, 0, 0, stack, 0, 0, schema::MemoryLayer::Direct,
            action, 0};
  }

  uint64_t Allocate(int64_t bytes, uint32_t stack) {
    next_address_ += 1 << 16;
    Write(kMain, Change(schema::MemoryAction::Allocate, next_address_, bytes, stack));
    live_[next_address_] = bytes;
    return next_address_;
  }

  schema::Chunk chunk_;
  std::minstd_rand random_;
  uint64_t next_[4] = {};
  std::vector<schema::Activity> queued_;
  std::map<uint64_t, int64_t> live_;
  uint64_t kept_[8] = {};
  uint64_t next_address_ = 0;
  uint32_t correlation_ = 0;
  int64_t steps_ = 0;
  Time now_ = 1;
};

}  // namespace gpurewind::test
