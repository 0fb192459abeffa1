// What to type to give the live job a replay's settings. It is safe to paste into a shell.
#pragma once

#include <optional>
#include <string>

#include "replay/engine/plan.h"

namespace gpurewind {

// The flags of `record` and `replay` that set these limits.
std::string LimitFlags(const QueueLimits& limits);

// Whether the settings put another allocator, or other options, on any device.
bool ChangesAllocator(const Plan& plan, const Settings& settings);

// What goes before the job's command, up to record's "--". Empty for the recorded settings. Absent
// unless the job can be given all of them: only PyTorch's allocator is set from outside.
std::optional<std::string> ApplyLine(const Plan& plan, const Settings& settings);

// The same line, showing where the job's command goes if it begins a recording.
std::string WithCommand(const std::string& apply_line);

}  // namespace gpurewind
