// Call sites for programs that are not Python. Only addresses are stored; a replay names them.
#pragma once

#include "recorder/preload/driver/call.h"

namespace gpurewind::recorder::preload::capture {

void AttachSite(const DriverCall& call);

void NoteSite(const DriverCall& call, auto... /*arguments*/) { AttachSite(call); }

}  // namespace gpurewind::recorder::preload::capture
