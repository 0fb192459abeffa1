// Makes a trace of about EVENTS events. Prints what it costs to plan and simulate it, or with
// FOLDER, writes it there. usage: replay_benchmark EVENTS [FOLDER]
#include <cstdio>
#include <fstream>
#include <random>

#include "replay/sim/simulation.h"
#include "schema/records.h"
#include "tests/support/job_builder.h"
#include "trace/formats/native/native.h"

namespace gpurewind {
namespace {

constexpr Time kLiveTensors = 200;
constexpr Time kUploadEvery = 64;
constexpr Time kSyncEvery = 4096;

// Each launch makes a tensor of a random size, and frees an old one. Some tensors are filled on a
// second stream, so their frees must wait. The host runs ahead until it synchronises.
Trace TrainingLoop(size_t events) {
  Trace trace;
  test::JobBuilder job(trace, 2);
  Process& process = job.process;
  process.calls.reserve(events / 3);
  process.operations.reserve(events / 3);
  process.memory.reserve(events * 2 / 3);
  std::mt19937 random(1);
  Time host = 0;
  Time device = 0;
  for (Time i = 0;
       process.calls.size() + process.operations.size() + process.memory.size() < events; ++i) {
    const auto address = [](Time tensor) { return tensor % (2 * kLiveTensors) + 1; };
    job.Memory(MemoryAction::Allocate, host, address(i), int64_t{512} << random() % 16);
    if (i % kUploadEvery == 0) {
      job.Launch(1, host + 1, host + 6, host + 8);
      job.AddCall(CallKind::EventRecord, host + 2, host + 3, 1, 1);
      job.AddCall(CallKind::StreamWaitEvent, host + 3, host + 4, 0, 1);
      job.Memory(MemoryAction::RecordStream, host + 4, address(i), kUnknownSize, 1);
      host += 4;
    }
    device = std::max(device, host + 6) + 12;
    job.Launch(0, host + 1, device - 12, device);
    if (i >= kLiveTensors) {
      job.Memory(MemoryAction::Free, host + 3, address(i - kLiveTensors), kUnknownSize);
    }
    if (i % kSyncEvery == kSyncEvery - 1) {
      job.AddCall(CallKind::StreamSynchronize, host + 4, device + 1, 0);
      host = device;
    }
    host += 10;
  }
  trace.processes.push_back(std::move(process));
  Normalize(trace);
  return trace;
}

// VmRSS or VmHWM.
int64_t MemoryOfProcess(std::string_view field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field)) return std::stoll(line.substr(field.size() + 1)) * 1024;
  }
  return 0;
}

int Measure(const Trace& trace) {
  const int64_t with_trace = MemoryOfProcess("VmRSS");
  const Time start = schema::Now();
  const replay::Plan plan = replay::MakePlan(trace);
  const Time planned = schema::Now();
  const replay::Run run =
      replay::Simulate(plan, {.limits = {.operations = 32}}, replay::Keep::kTotals);
  const Time simulated = schema::Now();
  if (run.outcome != replay::Outcome::kFits || !run.peak_reserved() || !run.span) return 1;
  std::printf(
      R"({"plan": %ld, "simulation": %ld, "trace_memory": %ld, "memory": %ld, "span": %ld, )"
      R"("peak_reserved": %ld})"
      "\n",
      planned - start, simulated - planned, with_trace, MemoryOfProcess("VmHWM"), *run.span,
      *run.peak_reserved());
  return 0;
}

}  // namespace
}  // namespace gpurewind

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  const gpurewind::Trace trace = gpurewind::TrainingLoop(std::strtoull(argv[1], nullptr, 10));
  if (argc == 2) return gpurewind::Measure(trace);
  return gpurewind::WriteNative(trace, argv[2], /*replace=*/true).ok() ? 0 : 1;
}
