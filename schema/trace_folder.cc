#include "schema/trace_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "schema/ring_layout.h"
#include "schema/session.h"

namespace gpurewind::schema {
namespace {

namespace fs = std::filesystem;

constexpr size_t kFlushAt = 4 << 20;

Status RemoveTrace(const fs::path& path) {
  ASSIGN_OR_RETURN(const std::vector<fs::path> files, ListFiles(path, ""));
  for (const fs::path& file : files) {
    if (file.extension() != kChunksSuffix && file.extension() != kSessionSuffix) {
      return Status::Error(fmt::format("{}: will not replace a folder that also holds {}",
                                       path.string(), file.filename().string()));
    }
  }
  // Taking the rings in is what removes them.
  if (TakeInAbandonedRings(path).still_recording) {
    return Status::Error(path.string() + ": is still being recorded");
  }
  std::error_code error;
  fs::remove_all(path, error);
  if (!error) return {};
  return Status::Error(fmt::format("{}: cannot replace: {}", path.string(), error.message()));
}

}  // namespace

bool IsTraceFolder(const fs::path& path) {
  const Result<std::vector<fs::path>> files = ListFiles(path, "");
  return files.ok() && std::ranges::any_of(*files, [](const fs::path& file) {
           return file.extension() == kChunksSuffix || file.extension() == kSessionSuffix;
         });
}

Status CreateTraceFolder(const fs::path& path, bool replace) {
  if (IsTraceFolder(path)) {
    if (!replace) {
      return Status::Error(path.string() + ": holds a trace already; --force replaces it");
    }
    RETURN_IF_ERROR(RemoveTrace(path));
  }
  std::error_code ignored;
  if (fs::exists(path, ignored)) {
    if (fs::is_directory(path, ignored) && fs::is_empty(path, ignored)) return {};
    return Status::Error(path.string() + ": exists, and is not a trace or an empty folder");
  }
  const fs::path folder = path.has_filename() ? path : path.parent_path();
  if (folder.has_parent_path()) fs::create_directories(folder.parent_path(), ignored);
  if (mkdir(folder.c_str(), 0700) != 0) return SystemError(path, "create");
  return {};
}

Result<std::vector<fs::path>> ListFiles(const fs::path& folder, std::string_view suffix) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().native().ends_with(suffix)) files.push_back(entry->path());
  }
  if (error) {
    return Status::Error(fmt::format("{}: cannot list: {}", folder.string(), error.message()));
  }
  std::ranges::sort(files);
  return files;
}

Status ChunkStore::Append(const Chunk& chunk) const {
  const Source& source = chunk.source;
  const std::string name =
      fmt::format("{}.{}-{}{}", source.session, source.pid, source.image, kChunksSuffix);
  ASSIGN_OR_RETURN(File file,
                   File::Open(folder_ / name, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW));
  struct stat before{};
  const bool has_size = fstat(file.descriptor(), &before) == 0;
  const Status written = file.Write(EncodeChunk(chunk));
  // The caller offers the chunk again, so half of it would only look like damage.
  if (!written.ok() && has_size) std::ignore = ftruncate(file.descriptor(), before.st_size);
  return written;
}

uint32_t SourceWriter::Text(std::string_view text) {
  if (text.empty()) return 0;
  if (const auto known = texts_.find(text); known != texts_.end()) return known->second;
  const auto id = static_cast<uint32_t>(texts_.size() + 1);
  texts_.emplace(text, id);
  Write(kDefinitionRing, Blob(id), text);
  return id;
}

Slice& SourceWriter::SliceFor(uint32_t ring) {
  // In ring order, which puts definitions before their use.
  const auto slice = std::ranges::lower_bound(chunk_.slices, ring, {}, &Slice::ring);
  if (slice != chunk_.slices.end() && slice->ring == ring) return *slice;
  return *chunk_.slices.insert(slice, {ring, next_sequence_[ring]});
}

Status SourceWriter::Flush() {
  if (chunk_.slices.empty()) return {};
  RETURN_IF_ERROR(store_.Append(chunk_));
  // A second copy keeps one damaged chunk from costing later ones their names.
  if (chunk_.slices.front().ring == kDefinitionRing) {
    chunk_.slices.resize(1);
    RETURN_IF_ERROR(store_.Append(chunk_));
  }
  chunk_.slices.clear();
  pending_bytes_ = 0;
  return {};
}

Status SourceWriter::FlushIfLarge() { return pending_bytes_ >= kFlushAt ? Flush() : Status(); }

}  // namespace gpurewind::schema
