// Finds out whether a job fits by running it on the stand-in.
//
// The stand-in guesses the values that no kernel computed. So a job that reads any is run again
// with other guesses, and its answer stands only as far as its requests do not depend on them.
#pragma once

#include <functional>

#include "analysis/fit/dry_run.h"
#include "analysis/fit/fit.h"
#include "base/status.h"

namespace gpurewind::analysis {

struct RunWanted {
  std::optional<int64_t> size;
  std::set<ValueKind> other_guesses;
  bool is_check = false;  // of a run that has been made, whose trace is the one to keep
};

using JobRunner = std::function<Result<DryRun>(const RunWanted&)>;

class JobFitter {
 public:
  JobFitter(JobRunner run, std::optional<int64_t> capacity)
      : run_(std::move(run)), capacity_(capacity) {}

  struct Trial {
    SizeFit fit;
    Trace trace;
  };

  Result<Trial> At(std::optional<int64_t> size);

 private:
  JobRunner run_;
  std::optional<int64_t> capacity_;
  // Lines whose values have proved not to matter, at any size.
  std::set<std::pair<ValueKind, std::string>> harmless_;
};

struct SizeRange {
  int64_t low;
  int64_t high;
};

// The largest size in the range that surely fits, such that the next does not.
Result<Fit> FindLargest(JobFitter& fitter, SizeRange range, int64_t capacity,
                        const std::function<void(const SizeFit&)>& on_run);

}  // namespace gpurewind::analysis
