// Dumps of PyTorch's NCCL flight recorder: one rank's latest collectives, and its process groups.
#pragma once

#include "trace/formats/syntax/input.h"
#include "trace/formats/syntax/value.h"

namespace gpurewind::inline trace::formats {

// A dump has at least one of these at its top level.
inline constexpr std::string_view kFlightRecorderKeys[] = {"entries", "pg_config", "pg_status"};

bool IsFlightRecorderDump(Value root);

// Each adds the dump's process to the trace. `file_number` tells the file from the others in its
// folder, and is likely its rank.
Status ReadFlightRecorder(const Input& input, Value root, std::optional<int32_t> file_number,
                          Trace& trace);
Status ReadFlightRecorderJson(const Input& input, std::optional<int32_t> file_number, Trace& trace);

}  // namespace gpurewind::inline trace::formats
