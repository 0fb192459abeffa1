#pragma once

#include <string>
#include <vector>

#include "analysis/diagnose/verdict.h"

namespace gpurewind {

// The timelines of the first few devices. `failed` may be null, or belong to a fuller reading of
// the same trace.
std::string DevicesHtml(const Trace& trace, const Verdict& verdict, const Process* failed);

// One page that needs no other file and runs no script. `details` is the text report's second part.
std::string ReportHtml(const Verdict& verdict, const std::vector<std::string>& not_covered,
                       std::string_view devices_html, std::string_view details);

}  // namespace gpurewind
