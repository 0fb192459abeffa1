// The flags that replay, tune and record share, and their meaning.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/status.h"
#include "pacing/pacer.h"

namespace gpurewind {

struct Plan;
struct Settings;

// As typed. Each may list several values, of which `none` is one.
struct LimitOptions {
  std::vector<std::string> operations;
  std::vector<std::string> bytes;
  std::vector<std::string> collectives;
  std::vector<std::string> steps;
  std::vector<std::string> sync_every;
};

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
Result<Settings> ParseMachine(const MachineOptions& options, const Plan* plan);

}  // namespace gpurewind
