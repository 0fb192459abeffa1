// Between a Trace and gpurewind's own container.
#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

#include "base/file.h"
#include "base/status.h"
#include "trace/formats/native/trace_file.h"
#include "trace/model/trace.h"

namespace gpurewind::inline trace {

// Opens a trace folder, first taking in any rings that a killed supervisor left on this machine.
Result<TraceFile> OpenNativeFolder(const std::filesystem::path& folder, const ReadOptions& options);
// One or more chunk files, end to end. `name` is for messages.
Result<TraceFile> OpenNativeFile(MappedFile file, std::string_view name,
                                 const ReadOptions& options);

// These open, and load all.
Result<Trace> ReadNativeFolder(const std::filesystem::path& folder,
                               const ReadOptions& options = {});
Result<Trace> ReadNativeBytes(std::string_view bytes, std::string_view name);

// `replace` allows an existing trace to be overwritten, once the new one is whole.
Status WriteNative(const Trace& trace, const std::filesystem::path& folder, bool replace);

// Gets whole chunks, or a whole file of them at a time.
using ChunkBytesSink = std::function<Status(std::string_view)>;

// The same chunks, for one file.
Status WriteNativeFile(const Trace& trace, const ChunkBytesSink& write);
// Copies a trace folder's chunks as they are into one file, in bounded memory.
Status CopyNativeFolder(const std::filesystem::path& folder, const ChunkBytesSink& write);

}  // namespace gpurewind::inline trace
