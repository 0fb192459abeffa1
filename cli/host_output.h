// The parts of a report that come from outside the job: its processes, the host's memory, standard
// error and the stacks of a stall.
#pragma once

#include <span>
#include <string>

#include "analysis/diagnose/process_summary.h"
#include "analysis/diagnose/verdict.h"
#include "cli/figures_output.h"

namespace gpurewind {

// `digests` has one for each process, in order.
std::string HostText(const Trace& trace, std::span<const Digest> digests, const Verdict& verdict);

// One object for each `record` command.
Json HostsJson(const Trace& trace);

}  // namespace gpurewind
