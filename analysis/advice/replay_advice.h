// A verdict with its advice on settings.
#pragma once

#include "analysis/diagnose/diagnose.h"

namespace gpurewind::analysis {

// Whether advice is checked by replaying the trace, which takes up to a few seconds. The kind of
// verdict and its culprits do not depend on it.
enum class CheckAdvice { kNo, kByReplay };

// Offers the setting that cures a failed allocation, or says why none is offered. It replays
// `whole`, which must outlive it; if that is null, it points to `tune` instead.
SettingAdviser AdviserFor(const Trace* whole);

Verdict Diagnose(const Trace& trace, CheckAdvice check = CheckAdvice::kByReplay);

}  // namespace gpurewind::analysis
