// What `gpurewind fit` answers, whether from two traces or from runs on the stand-in.
#pragma once

#include <string>

#include "replay/what_if/scaling.h"
#include "replay/what_if/setting_change.h"

namespace gpurewind::analysis {

// The job at one size.
struct SizeFit {
  std::optional<int64_t> size;
  std::optional<replay::Prediction> peak;  // empty if it took no memory
  std::optional<bool> fits;
  // Why the peak may not be the job's, or `fits` is open. Each is a clause.
  std::vector<std::string> doubts;
  bool has_failed = false;  // or met a cap
  // Under which it would fit, where it does not as it is.
  std::optional<replay::SettingChange> setting;

  // Of a run on the stand-in.
  int64_t steps = 0;
  std::vector<Phase> phases;
  std::vector<std::string> uncomputed;  // lines that read such a value
  std::vector<std::string> last_lines;  // of its standard error, if it did not get through
  std::vector<std::string> assumptions;
};

struct Fit {
  SizeFit answer;
  std::string size_name = "size";
  std::optional<int64_t> capacity;
  std::optional<int64_t> largest;  // if it was looked for, and some size surely fits
  bool looked_for_largest = false;
  bool infers_roles = false;
  std::vector<SizeFit> runs;  // on the stand-in, in order
};

// At `size`; without one, at the largest that fits, or else at 1.
Fit FitFromTraces(const replay::Scaling& scaling, std::optional<int64_t> size,
                  std::optional<int64_t> capacity);

}  // namespace gpurewind::analysis
