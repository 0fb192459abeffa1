// What `gpurewind fit` answers.
#pragma once

#include <string>

#include "replay/what_if/scaling.h"

namespace gpurewind::analysis {

struct Fit {
  replay::Prediction prediction;
  std::optional<int64_t> capacity;
  std::optional<bool> fits;        // at the prediction's size
  std::optional<int64_t> largest;  // if there is a capacity, and some size fits it
  bool infers_roles = false;
  std::vector<std::string> assumptions;
};

// At `size`; without one, at the largest that fits, or else at 1.
Fit FitOf(const replay::Scaling& scaling, std::optional<int64_t> size,
          std::optional<int64_t> capacity);

std::string FitToText(const Fit& fit);
std::string FitToJson(const Fit& fit);

}  // namespace gpurewind::analysis
