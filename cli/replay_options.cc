#include "cli/replay_options.h"

#include "replay/engine/plan.h"
#include "replay/what_if/setting_text.h"

namespace gpurewind::cli {

Result<std::vector<QueueLimits>> ParseLimits(const LimitOptions& options, const QueueLimits& base) {
  std::vector<QueueLimits> combinations{base};
  for (size_t index = 0; index < options.size(); ++index) {
    const LimitKind& kind = kLimitKinds[index];
    if (options[index].empty()) continue;
    std::vector<QueueLimits> wider;
    for (const std::string& text : options[index]) {
      ASSIGN_OR_RETURN(const int64_t value, replay::ParseLimit(kind.flag, text, kind.is_size));
      for (QueueLimits limits : combinations) {
        limits.*kind.member = value;
        wider.push_back(limits);
      }
    }
    combinations = std::move(wider);
  }
  return combinations;
}

Result<replay::Settings> ParseMachine(const MachineOptions& options, const replay::Plan* plan) {
  replay::Settings settings = plan != nullptr ? plan->recorded : replay::Settings();
  if (!options.reuse.empty()) settings.reuse_at_completion = options.reuse == "completion";
  if (!options.capacity.empty()) {
    RETURN_IF_ERROR(replay::SetDeviceCapacity("--capacity", options.capacity, settings));
  }
  if (!options.host_capacity.empty()) {
    ASSIGN_OR_RETURN(settings.host_capacity,
                     replay::ParseCapacity("--host-capacity", options.host_capacity));
  }
  if (!options.driver_queue.empty()) {
    ASSIGN_OR_RETURN(settings.driver_queue,
                     replay::ParseLimit("--driver-queue", options.driver_queue, false));
  }
  return settings;
}

}  // namespace gpurewind::cli
