// The flags that replay, tune and record share, and their meaning.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "pacing/limit_table.h"
#include "pacing/pacer.h"
#include "replay/engine/plan.h"

namespace gpurewind::cli {

// As typed, in the order of kLimitKinds. Each may list several values, of which `none` is one.
using LimitOptions = std::array<std::vector<std::string>, std::size(kLimitKinds)>;

// Every combination, the first flag changing fastest. What is not given stays as in `base`.
Result<std::vector<QueueLimits>> ParseLimits(const LimitOptions& options, const QueueLimits& base);

// The machine that a replay imitates, as typed.
struct MachineOptions {
  std::string capacity;
  std::string host_capacity;
  std::string driver_queue;
  std::string reuse;
};

// A capacity may be a percentage of the recorded one. With no `plan`, only checks the spelling.
Result<replay::Settings> ParseMachine(const MachineOptions& options, const replay::Plan* plan);

}  // namespace gpurewind::cli
