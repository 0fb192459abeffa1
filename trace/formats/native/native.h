// Between a Trace and gpurewind's own container.
#pragma once

#include <filesystem>
#include <functional>
#include <string_view>

#include "base/file.h"
#include "base/status.h"
#include "trace/formats/native/selection.h"
#include "trace/model/trace.h"

namespace gpurewind {

// What half of this machine's memory holds, within reason.
int64_t DefaultMostRecords();

struct ReadOptions {
  Selection selection;
  // Of a longer recording only the end is read, unless the selection says how much.
  int64_t most_records = DefaultMostRecords();
  // If set, that limit is for one process at a time. Where all together are longer, this is called
  // for each process that has records, in order, and its long tables are then dropped.
  std::function<void(const Trace&, Index process)> before_dropping;
};

// Reads a trace folder, first taking in any rings that a killed supervisor left on this machine.
Result<Trace> ReadNativeFolder(const std::filesystem::path& folder,
                               const ReadOptions& options = {});

// Each reads one or more chunk files, end to end. `name` is for messages.
Result<Trace> ReadNativeFile(MappedFile file, std::string_view name, const ReadOptions& options);
Result<Trace> ReadNativeBytes(std::string_view bytes, std::string_view name);

// `replace` allows an existing trace to be overwritten, once the new one is whole.
Status WriteNative(const Trace& trace, const std::filesystem::path& folder, bool replace);

// Gets whole chunks, or a whole file of them at a time.
using ChunkBytesSink = std::function<Status(std::string_view)>;

// The same chunks, for one file.
Status WriteNativeFile(const Trace& trace, const ChunkBytesSink& write);
// Copies a trace folder's chunks as they are into one file, in bounded memory.
Status CopyNativeFolder(const std::filesystem::path& folder, const ChunkBytesSink& write);

}  // namespace gpurewind
