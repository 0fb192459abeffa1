// The one rule for offering a setting, or a size of memory, as a cure: the job must be expected to
// finish under it, not only to get past the request that it died of. The report, `tune` and the
// viewer all ask here.
#pragma once

#include <optional>
#include <string>

#include "analysis/diagnose/memory/oom_analysis.h"
#include "replay/what_if/shortfall.h"
#include "replay/what_if/tune.h"

namespace gpurewind::analysis {

// What the trace says before any replay. Each reason here and below is a clause.
struct Prospect {
  std::string obstacle;             // why no setting can be offered; empty if one may be
  std::optional<std::string> leak;  // the report's finding, if that is its verdict
  // What a cure must change; kAll if the job did not run out of memory.
  replay::Search cure = replay::Search::kAll;
  // What a cure must leave free, and that as a share of what the job could have.
  int64_t margin = 0;
  double margin_share = 0;
  std::string basis;  // how that margin comes about
  bool on_host = false;
  // Where there is an obstacle: what is known of the job's true peak, and how to find it.
  std::vector<std::string> needs;
};

Prospect ProspectOf(const Trace& trace);
Prospect ProspectOf(const OomAnalysis& facts, const Verdict& verdict);

// Empty if this replay's settings may be offered.
std::string WhyNotOffered(const replay::Plan& plan, const Prospect& prospect,
                          const replay::Baseline& baseline, const replay::WhatIf& what_if);

struct Advice {
  replay::Tuning tuning;
  size_t offered = 0;  // how many of the first candidates are
  // These are empty if any is.
  std::string why_none;
  std::optional<replay::Shortfall> shortfall;

  const replay::Candidate* best() const {
    return offered > 0 ? &tuning.candidates.front() : nullptr;
  }
};

// Searches as Tune does. Only a search of everything looks for a shortfall.
Advice Advise(const replay::Plan& plan, const replay::Settings& base, const Prospect& prospect,
              const std::function<void(size_t done, size_t total)>& on_progress,
              replay::Search search = replay::Search::kAll);

}  // namespace gpurewind::analysis
