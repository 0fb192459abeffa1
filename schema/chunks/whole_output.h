// Every command's outputs are written beside their place and then renamed, so that the old one
// stays until the new one is whole. They are private to their owner, as a trace is.
#pragma once

#include <filesystem>
#include <functional>

#include "base/file.h"

namespace gpurewind::schema {

// Fails for a file of a recording's folder, and for a new name that a reader would take for one.
Status CheckOutsideRecordings(const std::filesystem::path& path);

// Replaces any file that passes that check. Links are followed. What cannot be renamed over, such
// as a pipe, a device or /dev/stdout, is written directly.
Status WriteWholeFile(const std::filesystem::path& path, const std::function<Status(File&)>& fill);

// `fill` gets an empty folder. An existing trace gives way if `replace`, unless it is still being
// recorded; anything else but an empty folder is an error.
Status WriteWholeTraceFolder(const std::filesystem::path& path, bool replace,
                             const std::function<Status(const std::filesystem::path&)>& fill);

}  // namespace gpurewind::schema
