#pragma once

#include <filesystem>

#include "replay/trace/trace.h"
#include "schema/status.h"

namespace gpurewind {

// Reads a recording, another tool's file, or a folder of per-rank files. The content decides the
// format, not the name.
Result<Trace> OpenTrace(const std::filesystem::path& path);

}  // namespace gpurewind
