#pragma once

#include "replay/gpu/assignment.h"
#include "replay/gpu/process/journal.h"

namespace gpurewind::replay::gpu {

// The kinds of finding that end a replay.
inline constexpr char kFaultFinding[] = "fault";
inline constexpr char kHangFinding[] = "hang";
inline constexpr char kErrorFinding[] = "error";

// The whole life of a replay's child: gives each recorded thread a real one, and meets its cursor's
// needs with the real clock and the real driver. On a fault or an error it ends the process.
void Play(const Assignment& assignment, Journal& journal);

}  // namespace gpurewind::replay::gpu
