// Keeps tokens and passwords out of traces. Every text passes through MaskSecrets: the job's in
// RingDrain, the supervisor's in SourceWriter, and those of any file that is read in Names.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <string_view>

namespace gpurewind {

// Puts "***" for each value that was learned, and for each that is a secret by its name, its place
// in a URL or its shape. Takes linear time. Masking twice changes nothing more.
std::string MaskSecrets(std::string_view text);

// What is learned holds for the whole process. Any thread may call these.

// The secret variables and arguments that a process started with.
void LearnSecretsOf(pid_t pid);
// Those that a job's processes have noted; see secret_fingerprints.h.
void LearnSecretsIn(const std::filesystem::path& ring_folder);
// Notes this process's own there, for a later command that has to take the rings in.
void NoteOwnSecretsIn(const std::filesystem::path& ring_folder);

}  // namespace gpurewind
