// Says what failed first. A cause is named only where the trace shows it.
#pragma once

#include <span>

#include "analysis/diagnose/process_summary.h"
#include "analysis/diagnose/verdict.h"

namespace gpurewind {

// Whether advice is checked by replaying the trace, which needs all its tables and takes up to a
// few seconds. The kind of verdict and its culprits do not depend on it.
enum class CheckAdvice { kNo, kByReplay };

Verdict Diagnose(const Trace& trace, CheckAdvice check = CheckAdvice::kByReplay);

// For a reader that keeps no long tables: `digests` has one for each process, in order.
Verdict Diagnose(const Trace& trace, std::span<const Digest> digests, CheckAdvice check);

}  // namespace gpurewind
