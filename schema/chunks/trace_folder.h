// A trace on disk: a folder to which any number of sessions add files without coordination.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/file.h"
#include "schema/chunks/chunk.h"

namespace gpurewind::schema {

inline constexpr char kChunksSuffix[] = ".chunks";
inline constexpr char kPartialSuffix[] = ".partial";  // a shorter copy of a file, in the making
inline constexpr char kSessionSuffix[] = ".session";
// The `record` commands that have written to the folder, and their lock while one begins a trace.
inline constexpr char kRosterFile[] = "run.roster";
inline constexpr char kTurnFolder[] = "run.turn";

// Whether `record` could have given a session this name.
bool IsRecordedSession(std::string_view name);

// True for a folder that holds a session or chunks.
bool IsTraceFolder(const std::filesystem::path& path);
// The same, going by the files' contents too, since other programs use these suffixes.
bool HoldsRecording(const std::filesystem::path& folder);
bool HasNameOfTraceFile(const std::filesystem::path& file);

// Leaves an empty, private folder. An existing trace is removed if `replace`, unless it is still
// being recorded; anything else that is in the way is an error.
Status CreateTraceFolder(const std::filesystem::path& path, bool replace);

// Its three steps. The first accepts a folder that exists.
Status MakePrivateFolder(const std::filesystem::path& path);
Status MayBeginTrace(const std::filesystem::path& folder, bool replace);
Status EmptyTraceFolder(const std::filesystem::path& folder);

// In a fixed order.
Result<std::vector<std::filesystem::path>> ListFiles(const std::filesystem::path& folder,
                                                     std::string_view suffix);

// What the names of a source's files begin with. They sort in the order of their parts.
std::string StemOf(const Source& source);
std::string PartName(const Source& source, int64_t part);
std::string StemOfPart(const std::filesystem::path& part);

// Leaves the file as it was, if not all can be written.
Status AppendWhole(const std::filesystem::path& path, std::string_view chunks);

// Appends each chunk to its source's latest file, with no limit.
class ChunkStore {
 public:
  explicit ChunkStore(std::filesystem::path folder) : folder_(std::move(folder)) {}

  Status Append(const Chunk& chunk) const;
  Status operator()(const Chunk& chunk) const { return Append(chunk); }

 private:
  std::filesystem::path folder_;
};

}  // namespace gpurewind::schema
