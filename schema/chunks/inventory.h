// What lets a reader tell a whole trace from one with a missing or cut file: a source ends with a
// closing chunk, and its session's own source lists the others.
#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "schema/chunks/chunk.h"

namespace gpurewind::schema {

// In a chunk's flags, beside those of ChunkFlag.
inline constexpr uint8_t kClosingFlag = 8;

// The source of a pack's first and last chunk.
inline constexpr char kPackSession[] = "packed";

// Facts of a source with pid 0. A reader checks them, and puts none into the Trace.
inline constexpr char kInventoryFactPrefix[] = "inventory.";
// Every source of the session gets a closing chunk. Absent in the first release's traces.
inline constexpr char kClosesFilesFact[] = "inventory.closes_files";
// Followed by the stem of a source that must be there.
inline constexpr char kSourceFactPrefix[] = "inventory.source.";
// In a pack, each followed by a session: the roster named it, or it had a session file.
inline constexpr char kRosterFactPrefix[] = "inventory.roster.";
inline constexpr char kOpenSessionFactPrefix[] = "inventory.open.";

// It lists `stems`, and says nothing new when repeated.
Chunk ClosingChunk(const Source& source, const std::set<std::string>& stems = {});

// Closes those of the session's files that are still open, and the supervisor's last.
Status CloseFilesOfSession(const std::filesystem::path& folder, const Source& supervisor);

// Of any file of a trace folder, or a stem.
std::string SessionOfFile(const std::filesystem::path& file);

std::set<std::string> SessionsInRoster(const std::filesystem::path& folder);

}  // namespace gpurewind::schema
