// A trace on disk: a folder to which any number of sessions add files without coordination.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "schema/chunk.h"
#include "schema/file.h"

namespace gpurewind::schema {

inline constexpr char kChunksSuffix[] = ".chunks";
inline constexpr char kPartialSuffix[] = ".partial";  // a shorter copy of a file, in the making
inline constexpr char kSessionSuffix[] = ".session";
// The `record` commands that have written to the folder, and their lock while one begins a trace.
inline constexpr char kRosterFile[] = "run.roster";
inline constexpr char kTurnFolder[] = "run.turn";

// True for a folder that holds a session or chunks.
bool IsTraceFolder(const std::filesystem::path& path);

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

using ChunkSink = std::function<Status(const Chunk&)>;

// Appends each chunk to its source's latest file, with no limit.
class ChunkStore {
 public:
  explicit ChunkStore(std::filesystem::path folder) : folder_(std::move(folder)) {}

  Status Append(const Chunk& chunk) const;
  Status operator()(const Chunk& chunk) const { return Append(chunk); }

 private:
  std::filesystem::path folder_;
};

// Builds one source's chunks from records that come from no ring.
class SourceWriter {
 public:
  SourceWriter(ChunkSink store, Source source, Time clock_offset)
      : store_(std::move(store)), chunk_{std::move(source), clock_offset} {}

  // Returns the record's sequence number.
  template <typename T>
  uint64_t Write(uint32_t ring, const T& record, std::string_view tail = {}) {
    Slice& slice = SliceFor(ring);
    slice.Append(record, tail);
    pending_bytes_ += sizeof(T) + tail.size();
    return next_sequence_[ring]++;
  }

  // Defines a Blob, once for each distinct text.
  uint32_t Text(std::string_view text);

  // Stores what has been written. After a failure it is kept, and offered again.
  Status Flush();
  Status FlushIfLarge();
  // What Flush would store.
  const Chunk& pending() const { return chunk_; }

 private:
  Slice& SliceFor(uint32_t ring);

  ChunkSink store_;
  Chunk chunk_;
  size_t pending_bytes_ = 0;
  std::map<uint32_t, uint64_t> next_sequence_;
  std::map<std::string, uint32_t, std::less<>> texts_;
};

}  // namespace gpurewind::schema
