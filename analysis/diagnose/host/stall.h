// A stall that the supervisor saw.
#pragma once

#include "analysis/diagnose/host/host_evidence.h"

namespace gpurewind::analysis {

struct Stall {
  Time since = 0;  // the last movement
  Time seen = 0;
  bool is_busy = false;
  // For a quiet spell, the name of its observation, and the process that waited.
  std::string_view excuse;
  int32_t pid = 0;
};

// The stall that had not ended by that moment.
std::optional<Stall> StallAt(const HostEvidence& outside, Time moment);
// The same for a quiet spell that proves no hang.
std::optional<Stall> QuietSpellAt(const HostEvidence& outside, Time moment);

// Why that spell proves none.
std::string ExcuseText(const HostEvidence& outside, const Stall& spell);

}  // namespace gpurewind::analysis
