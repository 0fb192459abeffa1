// Reading a mapped file past a new end raises SIGBUS. A guarded mapping ends the command with a
// message that names the file, and exit code 1: a parser cannot go on over bytes that are gone.
#pragma once

#include <filesystem>
#include <span>

#include "base/status.h"

namespace gpurewind {

Status ChangedWhileRead(const std::filesystem::path& path);

void GuardMapping(std::span<const char> memory, const std::filesystem::path& path);
// Call before it is unmapped. A mapping that was not guarded is ignored.
void ReleaseMappingGuard(std::span<const char> memory);

}  // namespace gpurewind
