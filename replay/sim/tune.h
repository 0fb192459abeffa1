// Searches queue limits and allocator settings for the cheapest that fits.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "replay/sim/what_if.h"

namespace gpurewind {

struct Candidate {
  WhatIf what_if;
  std::string apply;  // what to type; empty for the recorded settings
  bool is_checked;    // false if it changes to an allocator whose model is not
  std::vector<std::string> side_effects;
  std::optional<double> slowdown;   // its time over the baseline's
  std::optional<int64_t> headroom;  // capacity less peak reserved, where that is least

  // In every replay of its spread.
  bool always_fits() const { return what_if.spread.outcomes == std::vector{Outcome::kFits}; }
};

struct Shortfall {
  size_t candidate;  // that comes nearest
  int64_t bytes;     // more than there were
  bool on_host;
};

struct Tuning {
  Baseline baseline;
  std::vector<Candidate> candidates;  // best first
  // False if nothing fits, or if the replay does not fail as the job did, so that advice would be
  // a guess.
  bool has_best = false;
  std::optional<Shortfall> shortfall;
};

enum class Search { kAll, kLimits, kAllocators };

// `base` gives the capacities and anything else that is not searched.
Tuning Tune(const Plan& plan, const Settings& base,
            const std::function<void(size_t done, size_t total)>& on_progress,
            Search search = Search::kAll);

// The flags of `record` and `replay` that set these limits.
std::string LimitFlags(const QueueLimits& limits);

}  // namespace gpurewind
