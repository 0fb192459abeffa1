#include "tests/viewer/jobs.h"

#include <algorithm>
#include <csignal>

namespace gpurewind::test {

Process& AddProcess(Trace& trace, int32_t rank) {
  Process& process = trace.processes.emplace_back();
  process.pid = 100 + rank;
  process.rank = rank;
  process.devices = {{.name = trace.names.Intern("Test GPU"), .total_memory = 64 * kMebibyte}};
  process.streams = {{.id = 7, .device = 0}};
  process.threads = {{.id = *process.pid}};
  return process;
}

void AddKernel(Trace& trace, Process& process, Time issue, Time start, Time end, Timing timing) {
  process.operations.push_back({.start = start,
                                .end = end,
                                .name = trace.names.Intern("_Z4stepPf"),
                                .call = static_cast<Index>(process.calls.size()),
                                .timing = timing});
  process.calls.push_back({.start = issue,
                           .end = issue,
                           .name = trace.names.Intern("cuLaunchKernel"),
                           .stream = 0,
                           .device = 0,
                           .kind = CallKind::Kernel});
}

MemoryEvent& AddMemory(Process& process, Time time, MemoryAction action, uint64_t address,
                       int64_t bytes) {
  return process.memory.emplace_back(MemoryEvent{.time = time,
                                                 .address = address,
                                                 .bytes = bytes,
                                                 .block = bytes,
                                                 .device = 0,
                                                 .layer = MemoryLayer::Framework,
                                                 .action = action});
}

Trace CrashedJob(Time start, Timing timing) {
  const auto at = [&](int milliseconds) { return start + milliseconds * kMillisecond; };
  Trace trace{.facts = {{kOriginFact, kRecordedOrigin}}};
  Process& process = AddProcess(trace, 0);
  AddMemory(process, at(0), MemoryAction::SegmentAllocate, 0, 64 * kMebibyte);
  AddMemory(process, at(0), MemoryAction::Allocate, 100, 16 * kMebibyte);
  for (int i = 0; i < 6; ++i) {
    AddKernel(trace, process, at(10 * i), at(15 * i), at(15 * i + 15), timing);
    AddMemory(process, at(10 * i), MemoryAction::Allocate, i + 1, 8 * kMebibyte);
    AddMemory(process, at(10 * i), MemoryAction::FreeRequested, i + 1, 8 * kMebibyte);
  }
  AddMemory(process, at(60), MemoryAction::OutOfMemory, 0, 8 * kMebibyte).block = 0;
  process.signal = SIGKILL;
  process.start = at(0);
  process.end = at(100);
  Normalize(trace);
  return trace;
}

Trace PacedJob(Time start) {
  const auto at = [&](int milliseconds) { return start + milliseconds * kMillisecond; };
  Trace trace{
      .facts = {{kOriginFact, kReplayOrigin}, {kMaxInflightFact, "2"}, {kOutcomeFact, "fits"}}};
  Process& process = AddProcess(trace, 0);
  AddMemory(process, at(0), MemoryAction::SegmentAllocate, 0, 32 * kMebibyte);
  AddMemory(process, at(0), MemoryAction::Allocate, 100, 16 * kMebibyte);
  for (int i = 0; i < 6; ++i) {
    AddKernel(trace, process, at(std::max(10 * i, 15 * i - 15)), at(15 * i), at(15 * i + 15),
              Timing::Simulated);
  }
  Normalize(trace);
  return trace;
}

}  // namespace gpurewind::test
