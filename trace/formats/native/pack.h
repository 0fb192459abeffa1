// A trace as one file: its chunks, one after the other.
#pragma once

#include <filesystem>

#include "base/status.h"
#include "trace/model/trace.h"

namespace gpurewind::inline trace {

// Each replaces `file`, which is private to its owner, and appears only when it is whole.

// Copies a trace folder's chunks as they are, in bounded memory.
Status PackFolder(const std::filesystem::path& folder, const std::filesystem::path& file);
Status PackTrace(const Trace& trace, const std::filesystem::path& file);

// Whether this is a trace folder or a pack, and not another tool's file.
bool HoldsChunks(const std::filesystem::path& path);

// Rewrites such a trace a chunk at a time. Gives warnings of what it lacked.
Result<std::vector<std::string>> PackRedacted(const std::filesystem::path& trace,
                                              const std::filesystem::path& file);
Status PackRedacted(const Trace& trace, const std::filesystem::path& file);

}  // namespace gpurewind::inline trace
