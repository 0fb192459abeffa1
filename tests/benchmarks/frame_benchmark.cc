// What building one frame of the viewer costs for a short trace and for one 100 times as long.
// usage: frame_benchmark [EVENTS_IN_THE_LONG_ONE]. It fails if the long one ever costs over twice.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <random>

#include "tests/support/job_builder.h"
#include "viewer/draw/screen.h"

namespace gpurewind::viewer {
namespace {

constexpr int kFrames = 41;
constexpr int kRounds = 5;
constexpr int kZooms = 15;  // each is the square root of 10 times the last
constexpr Time kLiveTensors = 200;
constexpr Time kLaunchesPerStep = 500;

// Four events for each launch: the call, its kernel, an allocation and a free. The host runs ahead
// within each step.
Trace TrainingLoop(int64_t events) {
  Trace trace;
  test::JobBuilder job(trace, 2);
  std::mt19937 random(1);
  const Time launches = events / 4;
  job.process.calls.reserve(launches);
  job.process.operations.reserve(launches);
  job.process.memory.reserve(2 * launches);
  for (Time i = 0; i < launches; ++i) {
    const Time now = 12 * i - 4 * (i % kLaunchesPerStep);
    job.Memory(MemoryAction::Allocate, now, (i + 1) << 24, int64_t{512} << random() % 15);
    job.Launch(i % 4 == 0, now + 1, 12 * i + 3, 12 * i + 6 + static_cast<Time>(random() % 9));
    if (i >= kLiveTensors)
      job.Memory(MemoryAction::Free, now + 3, (i + 1 - kLiveTensors) << 24, kUnknownSize);
  }
  trace.processes.push_back(std::move(job.process));
  Normalize(trace);
  return trace;
}

double ThreadMicroseconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

// The median. Each frame shows another stretch of the trace, so nothing of the last one helps.
double FrameCost(Workspace& workspace, double magnification, std::mt19937& random) {
  Screen screen(workspace, {}, true);
  ImGuiIO& io = ImGui::GetIO();
  io.BackendFlags |= ImGuiBackendFlags_RendererHasTextures | ImGuiBackendFlags_RendererHasVtxOffset;
  io.DisplaySize = {1920, 1080};
  io.AddMousePosEvent(700, 600);
  std::vector<double> costs;
  for (int frame = 0; frame < kFrames; ++frame) {
    workspace.Fit();
    workspace.Zoom(std::uniform_real_distribution(0.05, 0.95)(random), magnification);
    const double start = ThreadMicroseconds();
    screen.BuildFrame(1);
    costs.push_back(ThreadMicroseconds() - start);
  }
  std::ranges::sort(costs);
  return costs[kFrames / 2];
}

int Run(int64_t events) {
  Workspace brief;
  Workspace lengthy;
  brief.Add("short", TrainingLoop(events / 100));
  lengthy.Add("long", TrainingLoop(events));
  std::mt19937 random(2);
  fmt::print("Microseconds of CPU for a frame of 1920x1080\n{:>10} {:>12} {:>12} {:>6}\n", "zoom",
             events / 100, events, "ratio");
  double worst = 0;
  for (int step = 0; step < kZooms; ++step) {
    const double magnification = std::pow(10, step / 2.0);
    // In turns, so that a busy moment of the machine falls on both.
    double short_cost = INFINITY;
    double long_cost = INFINITY;
    for (int round = 0; round < kRounds; ++round) {
      short_cost = std::min(short_cost, FrameCost(brief, magnification, random));
      long_cost = std::min(long_cost, FrameCost(lengthy, magnification, random));
    }
    worst = std::max(worst, long_cost / short_cost);
    fmt::print("{:>10.0f} {:>12.0f} {:>12.0f} {:>6.2f}\n", magnification, short_cost, long_cost,
               long_cost / short_cost);
  }
  fmt::print("worst ratio {:.2f}\n", worst);
  return worst <= 2 ? 0 : 1;
}

}  // namespace
}  // namespace gpurewind::viewer

int main(int argc, char** argv) {
  const int64_t events = argc > 1 ? std::strtoll(argv[1], nullptr, 10) : 20'000'000;
  return gpurewind::viewer::Run(std::max<int64_t>(events, 1000));
}
