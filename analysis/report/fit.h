#pragma once

#include <string>

#include "analysis/fit/fit.h"

namespace gpurewind::analysis {

// "bs=12 fits: 21.3 GiB reserved".
std::string RunLine(const SizeFit& run, std::string_view size_name);

std::string FitToText(const Fit& fit);
std::string FitToJson(const Fit& fit);

}  // namespace gpurewind::analysis
