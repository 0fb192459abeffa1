// A device's two timelines, queue depth and memory, as pictures for a page.
#pragma once

#include <string>

#include "analysis/report/report.h"

namespace gpurewind::analysis {

// Text that is safe between tags and inside a quoted attribute.
std::string EscapeHtml(std::string_view text);

// A figure for each series that it has. Their size does not depend on the trace's.
std::string TimelineHtml(const DeviceTimeline& timeline, int64_t capacity,
                         std::optional<Time> failure);

}  // namespace gpurewind::analysis
