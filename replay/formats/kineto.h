#pragma once

#include "replay/formats/input.h"

namespace gpurewind::formats {

inline constexpr char kKinetoOrigin[] = "PyTorch profiler trace";

// Adds the process in a PyTorch profiler (Kineto) JSON file to the trace.
Status ReadKineto(const Input& input, Trace& trace);

}  // namespace gpurewind::formats
