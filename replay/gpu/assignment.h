#pragma once

#include "replay/gpu/device/gpus.h"
#include "replay/gpu/ranks/collective_plan.h"
#include "replay/gpu/ranks/rendezvous.h"
#include "replay/gpu/replay_options.h"
#include "replay/sim/simulation.h"

namespace gpurewind::replay::gpu {

// Loading a driver, modules and communicators, and waiting for other ranks to do so.
inline constexpr Time kTimeToPrepare = 300'000'000'000;

// All that a child needs to play one recorded process.
struct Assignment {
  const Plan& plan;
  Index process;
  const Settings& settings;
  const ReplayOptions& options;
  const Run& predicted;  // with its work_times
  DeviceMap devices;

  // Both null unless it plays together with other ranks.
  const Rendezvous* peers = nullptr;
  const RankCollectives* collectives = nullptr;
  Time delay = 0;  // after the first rank's start
};

}  // namespace gpurewind::replay::gpu
