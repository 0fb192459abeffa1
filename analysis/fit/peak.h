// The peak of a run that had no limit on memory, and how it fares under one.
#pragma once

#include "analysis/fit/fit.h"

namespace gpurewind::analysis {

struct PeakFit {
  void Include(const PeakFit& other);

  std::optional<replay::Prediction> peak;  // of the fullest device
  // Over addresses, the device's speed, and cuDNN's workspaces. Both are false with no capacity.
  bool always_fits = false;
  bool may_fit = false;
  bool has_workspaces = false;
};

PeakFit PeakFitOf(const Trace& trace, std::optional<int64_t> capacity);

// The best options of PyTorch's allocator under which it always fits.
std::optional<replay::SettingChange> SettingThatFits(const Trace& trace, int64_t capacity);

// The job's own options, if it would not always fit without them.
std::optional<std::string> SettingThatIsNeeded(const Trace& trace, int64_t capacity);

}  // namespace gpurewind::analysis
