#include "replay/what_if/apply_line.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "base/shell_word.h"

namespace gpurewind {
namespace {

constexpr char kRecord[] = "gpurewind record";

std::vector<const MemorySpace*> ChangedSpaces(const Plan& plan, const Settings& settings) {
  std::vector<const MemorySpace*> changed;
  for (const ProcessPlan& process : plan.processes) {
    for (const MemorySpace& space : process.memory.spaces) {
      if (settings.allocator && !ChooseAllocator(space, settings)->is_recorded) {
        changed.push_back(&space);
      }
    }
  }
  return changed;
}

}  // namespace

std::string LimitFlags(const QueueLimits& limits) {
  std::vector<std::string> flags;
  const auto add = [&](std::string_view flag, int64_t value) {
    if (value > 0) flags.push_back(fmt::format("{} {}", flag, value));
  };
  add("--max-inflight", limits.operations);
  if (limits.bytes > 0 && limits.bytes % kMiB == 0) {
    flags.push_back(fmt::format("--max-inflight-bytes {}MiB", limits.bytes / kMiB));
  } else {
    add("--max-inflight-bytes", limits.bytes);
  }
  add("--max-inflight-collectives", limits.collectives);
  add("--max-inflight-steps", limits.steps);
  add("--sync-every", limits.sync_every);
  return fmt::to_string(fmt::join(flags, " "));
}

bool ChangesAllocator(const Plan& plan, const Settings& settings) {
  return !ChangedSpaces(plan, settings).empty();
}

std::optional<std::string> ApplyLine(const Plan& plan, const Settings& settings) {
  std::vector<std::string> words;
  if (const auto changed = ChangedSpaces(plan, settings); !changed.empty()) {
    const std::string_view spelling = settings.allocator->spelling;
    const std::string_view name = spelling.substr(0, spelling.find(':'));
    if (name != "torch" ||
        std::ranges::count(changed, MemoryLayer::Framework, &MemorySpace::layer) == 0) {
      return std::nullopt;
    }
    words.push_back("PYTORCH_CUDA_ALLOC_CONF=" +
                    ShellWord(spelling.substr(std::min(name.size() + 1, spelling.size()))));
  }
  // Another allocator was replayed under the recorded limits, so it is given with them.
  if (settings.limits != plan.recorded.limits || (!words.empty() && settings.limits.any())) {
    words.emplace_back(kRecord);
    if (settings.limits.any()) words.push_back(LimitFlags(settings.limits));
  }
  return fmt::to_string(fmt::join(words, " "));
}

std::string WithCommand(const std::string& apply_line) {
  return apply_line.find(kRecord) != std::string::npos ? apply_line + " -- COMMAND" : apply_line;
}

}  // namespace gpurewind
