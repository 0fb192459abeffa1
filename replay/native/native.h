// Between a Trace and gpurewind's own container.
#pragma once

#include <filesystem>
#include <string_view>

#include "replay/trace/trace.h"
#include "schema/status.h"

namespace gpurewind {

// Reads a trace folder, first taking in any rings that a killed supervisor left on this machine.
Result<Trace> ReadNativeFolder(const std::filesystem::path& folder);

// Reads the bytes of one or more chunk files. `name` is for messages.
Result<Trace> ReadNativeBytes(std::string_view bytes, std::string_view name);

// `replace` allows an existing trace to be overwritten.
Status WriteNative(const Trace& trace, const std::filesystem::path& folder, bool replace);

}  // namespace gpurewind
