#pragma once

#include "trace/formats/syntax/input.h"
#include "trace/formats/syntax/value.h"

namespace gpurewind::inline trace::formats {

// Whether this is what torch.cuda.memory._snapshot() or torch.cuda.memory_snapshot() returns.
bool IsSnapshot(Value root);

// Adds the snapshot's process to the trace, unless the file is cut off before its first segment.
Status ReadSnapshot(const Input& input, Value root, Trace& trace);

}  // namespace gpurewind::inline trace::formats
