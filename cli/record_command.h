#pragma once

#include "recorder/supervisor/record.h"

namespace gpurewind {

// Returns only if the job was not started.
int RunRecord(const RecordOptions& options);

}  // namespace gpurewind
