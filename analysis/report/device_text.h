// The figures of each device and of pinned memory, as text.
#pragma once

#include "analysis/report/report.h"

namespace gpurewind::analysis {

// Ranks that did the same share one section.
std::string DevicesText(const Report& report);
std::string PinnedText(const Report& report);

}  // namespace gpurewind::analysis
