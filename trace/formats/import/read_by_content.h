// Tells a file's format from its bytes, and runs that format's reader.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/status.h"
#include "trace/model/trace.h"

namespace gpurewind::inline trace::formats {

inline constexpr std::string_view kNativeFormat = "gpurewind recording";

// What became of a file, unless it is a damaged trace. A folder may hold files that are no traces.
struct FileContents {
  std::string_view format;  // empty if nothing was read
  std::string why_not;
  // It may be a trace all the same: packed, cut off early, or in a form that is not read here.
  bool may_hide_trace = false;
};

// The number that tells a file from the others in its folder.
using FileNumber = std::optional<int32_t>;

enum class Bytes { kInMemory, kMapped };

// Adds the file's processes to the trace. `name` is for messages, and may tell the rank.
Result<FileContents> ReadByContent(std::string_view bytes, Bytes where, std::string_view name,
                                   FileNumber number, Trace& trace);

}  // namespace gpurewind::inline trace::formats
