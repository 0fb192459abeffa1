// The whole answer of `replay --engine gpu`.
#pragma once

#include "replay/gpu/gpu_replay.h"
#include "trace/derived/device_stats.h"

namespace gpurewind {

// One setting, as simulated and as measured.
struct Comparison {
  // Takes what it needs from the measurement's trace, and lets the events go.
  Comparison(const WhatIf& prediction, const std::vector<DeviceStats>& prediction_figures,
             gpu::Measurement measured);

  const WhatIf& predicted;
  const std::vector<DeviceStats>& predicted_figures;
  gpu::Measurement measurement;
  std::vector<DeviceStats> figures;
  Trace outline;
};

std::string MeasuredToText(const Plan& plan, const Baseline& baseline, const std::vector<Comparison>& runs);
std::string MeasuredToJson(const Plan& plan, const Baseline& baseline, const std::vector<Comparison>& runs);

}  // namespace gpurewind
