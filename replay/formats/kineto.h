#pragma once

#include "replay/formats/input.h"

namespace gpurewind::formats {

// Adds the process in a PyTorch profiler (Kineto) JSON file to the trace, unless the file is cut
// off before its first event.
Status ReadKineto(const Input& input, Trace& trace);

}  // namespace gpurewind::formats
