// Each run takes as long as the job's start, so the next size is predicted from the last two.
#include <deque>

#include "analysis/fit/job_fit.h"

namespace gpurewind::analysis {
namespace {

// After so many predictions that settled nothing, every other size halves what is left.
constexpr size_t kRunsOnTrust = 5;

// The size to try next, between one that fits and one that does not.
int64_t NextSize(const std::deque<JobFitter::Trial>& latest, int64_t capacity, int64_t fits,
                 int64_t too_large, bool may_predict) {
  const int64_t middle = fits + (too_large - fits) / 2;
  if (latest.size() < 2) return std::min(2 * fits, too_large - 1);
  const auto sized = [](const JobFitter::Trial& trial) {
    return replay::SizedTrace{trial.fit.size.value(), &trial.trace, ""};
  };
  if (!may_predict || latest[0].fit.has_failed || latest[1].fit.has_failed) return middle;
  int64_t predicted = middle;
  if (const auto scaling = replay::Scaling::Between(sized(latest[0]), sized(latest[1]));
      scaling.ok()) {
    predicted = scaling->LikelyLargest(capacity).value_or(fits);
  } else if (latest[0].fit.peak && latest[1].fit.peak) {
    const auto peak = [&](size_t i) {
      return static_cast<double>(latest[i].fit.peak->peak_reserved);
    };
    const auto size = [&](size_t i) { return static_cast<double>(*latest[i].fit.size); };
    const double slope = (peak(1) - peak(0)) / (size(1) - size(0));
    const double on_line = size(1) + (static_cast<double>(capacity) - peak(1)) / slope;
    predicted = slope > 0
                    ? static_cast<int64_t>(std::clamp<double>(on_line, 0, replay::kMaxScaledSize))
                    : too_large;
  }
  return std::clamp(predicted, fits + 1, too_large - 1);
}

}  // namespace

Result<Fit> FindLargest(JobFitter& fitter, SizeRange range, int64_t capacity,
                        const std::function<void(const SizeFit&)>& on_run) {
  Fit fit{.capacity = capacity, .looked_for_largest = true};
  std::deque<JobFitter::Trial> latest;
  int64_t too_large = range.high + 1;
  for (int64_t size = range.low;;) {
    ASSIGN_OR_RETURN(JobFitter::Trial trial, fitter.At(size));
    on_run(fit.runs.emplace_back(trial.fit));
    // Batch normalisation refuses a batch of one.
    if (size == 1 && trial.fit.has_failed && range.high > 1) {
      ++size;
      continue;
    }
    if (trial.fit.fits == true) {
      fit.largest = size;
    } else {
      too_large = size;
    }
    if (fit.largest == size || !fit.largest) fit.answer = trial.fit;
    if (!fit.largest || *fit.largest + 1 == too_large) return fit;
    if (latest.size() == 2) latest.pop_front();
    latest.push_back(std::move(trial));
    size = NextSize(latest, capacity, *fit.largest, too_large,
                    fit.runs.size() <= kRunsOnTrust || fit.runs.size() % 2 == 1);
  }
}

}  // namespace gpurewind::analysis
