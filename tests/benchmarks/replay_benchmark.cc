// The simulation beside itself at a tenth of the size: its cost should follow the number of events.
#include <benchmark/benchmark.h>

#include <random>

#include "replay/sim/simulation.h"
#include "tests/support/job_builder.h"

namespace gpurewind {
namespace {

constexpr Time kLiveTensors = 200;

// Each launch makes a tensor of a random size, and frees an old one.
Trace TrainingLoop(Time launches) {
  Trace trace;
  test::JobBuilder job(trace, 1);
  std::mt19937 random(1);
  for (Time i = 0; i < launches; ++i) {
    job.Memory(MemoryAction::Allocate, 10 * i, i + 1, int64_t{512} << random() % 16);
    job.Launch(0, 10 * i + 1, 12 * i + 6, 12 * i + 18);
    if (i >= kLiveTensors)
      job.Memory(MemoryAction::Free, 10 * i + 3, i + 1 - kLiveTensors, kUnknownSize);
  }
  trace.processes.push_back(std::move(job.process));
  Normalize(trace);
  return trace;
}

void PacedWithTorchAllocator(benchmark::State& state) {
  const Trace trace = TrainingLoop(state.range());
  const Plan plan = MakePlan(trace);
  for ([[maybe_unused]] auto round : state) {
    benchmark::DoNotOptimize(Simulate(plan, {.limits = {.operations = 32}}, Keep::kTotals));
  }
  state.SetItemsProcessed(state.iterations() * std::ssize(plan.processes[0].host.steps));
}
BENCHMARK(PacedWithTorchAllocator)->Arg(100'000)->Arg(1'000'000)->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace gpurewind
