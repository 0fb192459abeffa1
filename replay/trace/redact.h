// Makes a trace fit to be shown to strangers, and keeps what its diagnosis rests on.
#pragma once

#include "replay/trace/trace.h"

namespace gpurewind {

// Drops captured data, arguments and most words of standard error. Hosts, devices, cgroups and the
// user's own files get numbers for names. Paths, addresses and host names go from all other text.
// The old strings stay in `trace.names`, where no row refers to them.
void Redact(Trace& trace);

}  // namespace gpurewind
