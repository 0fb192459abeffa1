#pragma once

#include "trace/formats/syntax/input.h"

namespace gpurewind::inline trace::formats {

// Nsight Systems' own format, which only `nsys export` can read.
inline constexpr std::string_view kNsightReportMagic = "NVIDIA Tegra Profiler Report";

// Adds each process that used CUDA in an Nsight Systems SQLite export to the trace. A file that is
// cut off may have none.
Status ReadNsight(const Input& input, Trace& trace);

}  // namespace gpurewind::inline trace::formats
