// Tells the supervisor that a process is being recorded, that its limits were lifted, and how its
// children ended.
#pragma once

#include "recorder/job_contract.h"

namespace gpurewind::recorder::preload {

// Never waits, and is safe in a signal handler.
void SendNotice(const ProcessNotice& notice);

}  // namespace gpurewind::recorder::preload
