// The whole answer of `replay --engine gpu`.
#pragma once

#include "replay/gpu/gpu_replay.h"
#include "trace/derived/device_stats.h"

namespace gpurewind::analysis {

// One setting, as simulated and as measured.
struct Comparison {
  // Takes what it needs from the measurement's trace, and lets the events go.
  Comparison(const replay::WhatIf& prediction, const std::vector<DeviceStats>& prediction_figures,
             replay::gpu::Measurement measured);

  const replay::WhatIf& predicted;
  const std::vector<DeviceStats>& predicted_figures;
  replay::gpu::Measurement measurement;
  std::vector<DeviceStats> figures;
  Trace outline;
};

std::string MeasuredToText(const replay::Plan& plan, const replay::Baseline& baseline,
                           const std::vector<Comparison>& runs);
std::string MeasuredToJson(const replay::Plan& plan, const replay::Baseline& baseline,
                           const std::vector<Comparison>& runs);

}  // namespace gpurewind::analysis
