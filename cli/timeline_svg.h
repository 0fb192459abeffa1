// A device's two timelines, queue depth and memory, as pictures for a page.
#pragma once

#include <string>

#include "trace/derived/series.h"

namespace gpurewind {

// Text that is safe between tags and inside a quoted attribute.
std::string EscapeHtml(std::string_view text);

// Figures for whichever of the two the trace holds, and for pinned memory if `with_pinned`. Their
// size does not depend on the trace's. `span` is the trace's, if it has times; `failure` is marked.
std::string TimelinesHtml(const Process& process, const Device& device,
                          std::optional<Interval> span, std::optional<Time> failure,
                          bool with_pinned);

}  // namespace gpurewind
