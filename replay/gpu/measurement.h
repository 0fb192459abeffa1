#pragma once

#include <string>
#include <vector>

#include "replay/gpu/process/journal.h"
#include "replay/gpu/replay_options.h"
#include "replay/what_if/what_if.h"

namespace gpurewind::replay::gpu {

struct MeasuredDevice {
  Index process;
  DeviceFacts facts;
};

struct Measurement {
  WhatIf measured;  // holds the run's trace; its spread is the one value
  std::vector<Finding> findings;
  std::vector<MeasuredDevice> devices;
  int64_t nccl_calls = 0;
  Time host_delay = 0;  // for which the replay itself kept a device idle, in the worst process
};

// `journals` has each process's; an empty one for a process that had nothing to play.
Result<Measurement> Measure(const Plan& plan, const WhatIf& predicted, const ReplayOptions& options,
                            std::span<const std::string> journals);

// Puts the name and call site of its work in place of kWorkMark.
Finding WithWorkNamed(const Plan& plan, Finding finding);

}  // namespace gpurewind::replay::gpu
