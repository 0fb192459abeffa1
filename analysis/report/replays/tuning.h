// The whole answer of `tune`.
#pragma once

#include "analysis/advice/setting_advice.h"

namespace gpurewind::analysis {

std::string TuningToText(const Prospect& prospect, const Advice& advice);
std::string TuningToJson(const replay::Plan& plan, const Prospect& prospect, const Advice& advice);

}  // namespace gpurewind::analysis
