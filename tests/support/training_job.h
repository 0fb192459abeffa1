#pragma once

#include <functional>
#include <map>
#include <string_view>

#include "tests/support/job_builder.h"

namespace gpurewind::test {

// Writes down a PyTorch job, tensor by tensor, on a card of 4,000 MiB. Sizes are MiB, even and at
// least 10, so that PyTorch gives each new tensor a segment of just its size.
class TrainingJob {
 public:
  static constexpr int64_t kCard = 4000;
  static constexpr Index kAutogradThread = 1;

  struct Tensor {
    uint64_t address;
    int64_t size;
  };

  TrainingJob() {
    trace.facts[kOriginFact] = kRecordedOrigin;
    job.process.devices[0].total_memory = kCard * kMiB;
    job.process.threads[kAutogradThread].name = trace.names.Intern("pt_autograd_0");
    job.process.pid = 10;
    job.process.is_job = true;
  }

  // As PyTorch does: in the smallest hole that fits, or else in a new segment.
  Tensor Allocate(int64_t size, uint32_t line, std::string_view function = "main") {
    auto hole = holes_.end();
    for (auto each = holes_.begin(); each != holes_.end(); ++each) {
      if (each->second >= size && (hole == holes_.end() || each->second < hole->second))
        hole = each;
    }
    Tensor tensor{next_segment_, size};
    if (hole == holes_.end()) {
      Event(MemoryAction::SegmentAllocate, tensor);
      next_segment_ += uint64_t{1} << 34;
      reserved_ += size;
    } else {
      tensor.address = hole->first;
      if (hole->second > size) holes_[End(tensor)] = hole->second - size;
      holes_.erase(hole);
    }
    Event(MemoryAction::Allocate, tensor).stack = Site(line, function);
    return tensor;
  }

  void Free(Tensor tensor) {
    Event(MemoryAction::Free, tensor);
    if (const auto next = holes_.extract(End(tensor))) tensor.size += next.mapped();
    for (auto& [address, size] : holes_) {
      if (End({address, size}) != tensor.address) continue;
      size += tensor.size;
      return;
    }
    holes_[tensor.address] = tensor.size;
  }

  // Within an NVTX range, which an exception closes too.
  void MarkedStep(const std::function<void()>& work) {
    const Time start = JobBuilder::At(++now_);
    work();
    job.process.ranges.push_back(
        {start, JobBuilder::At(++now_), trace.names.Intern("step"), 0, 0, 0, RangeKind::Step});
  }

  void Fail(int64_t size, uint32_t line, std::string_view function = "main") {
    MemoryEvent& failure = Event(MemoryAction::OutOfMemory, {0, size});
    failure.stack = Site(line, function);
    failure.block = (kCard - reserved_) * kMiB;
    has_failed_ = true;
  }

  Trace Finish() const {
    Trace whole = trace;
    Process& process = whole.processes.emplace_back(job.process);
    process.exit_code = has_failed_ ? 1 : 0;
    process.end = JobBuilder::At(now_ + 1);
    Normalize(whole);
    return whole;
  }

  uint32_t caller = 99;  // the line from which the others are reached
  Trace trace;
  JobBuilder job{trace, 1, 2};

 private:
  static uint64_t End(Tensor tensor) { return tensor.address + tensor.size * kMiB; }

  StackId Site(uint32_t line, std::string_view function) {
    return trace.names.InternStack(
        {{trace.names.Intern("job.py"), trace.names.Intern(function), line},
         {trace.names.Intern("job.py"), trace.names.Intern("<module>"), caller}});
  }

  MemoryEvent& Event(MemoryAction action, Tensor tensor) {
    job.Memory(action, ++now_, tensor.address, tensor.size * kMiB);
    job.process.memory.back().block = tensor.size * kMiB;
    return job.process.memory.back();
  }

  std::map<uint64_t, int64_t> holes_;
  uint64_t next_segment_ = uint64_t{1} << 40;
  int64_t reserved_ = 0;
  Time now_ = 0;
  bool has_failed_ = false;
};

}  // namespace gpurewind::test
