#pragma once

#include <optional>

#include "replay/diagnose/verdict.h"

namespace gpurewind {

// For traces that say which collectives were unfinished, as flight-recorder dumps do: who waits for
// whom. Empty if nobody waits. The culprits are waited for, and wait for nobody.
std::optional<Verdict> MissingRank(const Trace& trace);

}  // namespace gpurewind
