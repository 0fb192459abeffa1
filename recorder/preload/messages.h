// The job's end of the message ring. It is safe in a signal handler, and keeps errno.
#pragma once

#include <string_view>

#include "recorder/job_messages.h"

namespace gpurewind::recorder::preload {

void SendMessage(JobMessage::Kind kind, std::string_view bytes);

}  // namespace gpurewind::recorder::preload
