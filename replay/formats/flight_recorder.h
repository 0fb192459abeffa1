// Dumps of PyTorch's NCCL flight recorder: one rank's latest collectives, and its process groups.
#pragma once

#include "replay/formats/input.h"
#include "replay/formats/value.h"

namespace gpurewind::formats {

// A dump has at least one of these at its top level.
inline constexpr std::string_view kFlightRecorderKeys[] = {"entries", "pg_config", "pg_status"};

bool IsFlightRecorderDump(Value root);

// Each adds the dump's process to the trace.
Status ReadFlightRecorder(const Input& input, Value root, Trace& trace);
Status ReadFlightRecorderJson(const Input& input, Trace& trace);

}  // namespace gpurewind::formats
