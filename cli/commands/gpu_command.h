// The part of the replay command that runs with --engine gpu.
#pragma once

#include <vector>

#include "cli/commands/replay_command.h"
#include "replay/what_if/what_if.h"
#include "trace/derived/device_stats.h"

namespace gpurewind::cli {

// How many this machine has; or one line that says why none, and what to do instead.
Result<int> FindGpus();

// Measures each of `predictions`, prints them side by side, and returns the exit code.
int ReplayOnGpus(const ReplayOptions& options, int gpu_count, const replay::Plan& plan,
                 const replay::Baseline& baseline, const std::vector<replay::WhatIf>& predictions,
                 const std::vector<std::vector<DeviceStats>>& predicted_figures);

}  // namespace gpurewind::cli
