// What lets a reader tell a whole trace from one with a missing or cut file: a source ends with a
// closing chunk, and its session's own source lists the others.
#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "schema/chunk.h"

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
// The session that began the folder into which this one was recorded.
inline constexpr char kFirstSessionFact[] = "inventory.first_session";
// The run's name, if no other run has it.
inline constexpr char kRunNameFact[] = "inventory.run";
// In a pack, each followed by a session: the roster named it, or it had a session file.
inline constexpr char kRosterFactPrefix[] = "inventory.roster.";
inline constexpr char kOpenSessionFactPrefix[] = "inventory.open.";

// It lists `stems`, and says nothing new when repeated.
Chunk ClosingChunk(const Source& source, const std::set<std::string>& stems = {});

// Those of the session's sources that have a file in the folder.
std::set<std::string> StemsOfSession(const std::filesystem::path& folder, std::string_view session);

// Does for a supervisor that was killed what it would have done at its end.
Status CloseAbandonedFiles(const std::filesystem::path& folder, const Source& supervisor);

// Of any file of a trace folder.
std::string SessionOfFile(const std::filesystem::path& file);

std::set<std::string> SessionsInRoster(const std::filesystem::path& folder);

}  // namespace gpurewind::schema
