// A trace as one file: its chunks, one after the other.
#pragma once

#include <filesystem>

#include "replay/trace/trace.h"
#include "schema/status.h"

namespace gpurewind {

// Each replaces `file`, which is private to its owner, and appears only when it is whole.

// Copies a trace folder's chunks as they are, in bounded memory.
Status PackFolder(const std::filesystem::path& folder, const std::filesystem::path& file);

Status PackTrace(const Trace& trace, const std::filesystem::path& file);

}  // namespace gpurewind
