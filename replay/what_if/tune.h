// Replays queue limits and allocator settings, and ranks them. Which of them may be offered to the
// user is for analysis/advice/setting_advice.h to say.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "replay/what_if/setting_change.h"
#include "replay/what_if/what_if.h"

namespace gpurewind::replay {

struct Candidate {
  WhatIf what_if;
  SettingChange change;
  std::vector<std::string> side_effects;
  std::optional<double> slowdown;   // its time over the baseline's
  std::optional<int64_t> headroom;  // capacity less peak reserved, where that is least
  bool is_offered = false;
};

struct Tuning {
  Baseline baseline;
  std::vector<Candidate> candidates;  // best first
};

enum class Search { kAll, kLimits, kAllocators };

// `base` gives the capacities and anything else that is not searched.
Tuning Tune(const Plan& plan, const Settings& base,
            const std::function<void(size_t done, size_t total)>& on_progress,
            Search search = Search::kAll);

}  // namespace gpurewind::replay
