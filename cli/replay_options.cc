#include "cli/replay_options.h"

#include "replay/engine/plan.h"
#include "replay/what_if/setting_text.h"

namespace gpurewind {

Result<std::vector<QueueLimits>> ParseLimits(const LimitOptions& options, const QueueLimits& base) {
  struct Flag {
    std::string_view name;
    const std::vector<std::string>& values;
    int64_t QueueLimits::* limit;
  };
  std::vector<QueueLimits> combinations{base};
  for (const Flag& flag :
       {Flag{"--max-inflight", options.operations, &QueueLimits::operations},
        Flag{"--max-inflight-bytes", options.bytes, &QueueLimits::bytes},
        Flag{"--max-inflight-collectives", options.collectives, &QueueLimits::collectives},
        Flag{"--max-inflight-steps", options.steps, &QueueLimits::steps},
        Flag{"--sync-every", options.sync_every, &QueueLimits::sync_every}}) {
    if (flag.values.empty()) continue;
    std::vector<QueueLimits> wider;
    for (const std::string& text : flag.values) {
      ASSIGN_OR_RETURN(const int64_t value,
                       ParseLimit(flag.name, text, flag.limit == &QueueLimits::bytes));
      for (QueueLimits limits : combinations) {
        limits.*flag.limit = value;
        wider.push_back(limits);
      }
    }
    combinations = std::move(wider);
  }
  return combinations;
}

Result<Settings> ParseMachine(const MachineOptions& options, const Plan* plan) {
  Settings settings = plan != nullptr ? plan->recorded : Settings();
  if (!options.reuse.empty()) settings.reuse_at_completion = options.reuse == "completion";
  if (!options.capacity.empty()) {
    ASSIGN_OR_RETURN(settings.capacity, ParseCapacity("--capacity", options.capacity, plan, false));
  }
  if (!options.host_capacity.empty()) {
    ASSIGN_OR_RETURN(settings.host_capacity,
                     ParseCapacity("--host-capacity", options.host_capacity, plan, true));
  }
  if (!options.driver_queue.empty()) {
    ASSIGN_OR_RETURN(settings.driver_queue,
                     ParseLimit("--driver-queue", options.driver_queue, false));
  }
  return settings;
}

}  // namespace gpurewind
