#include "schema/chunks/trace_folder.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/draft_folder.h"
#include "schema/rings/session.h"

namespace gpurewind::schema {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPartMark = ".part";

bool BeginsWithChunk(const fs::path& path) {
  const Result<MappedFile> file = MappedFile::Open(path);
  return file.ok() && file->bytes().starts_with(kChunkMagic);
}

// Other programs use the same suffixes, and their files must never be removed.
bool HoldsRecords(const fs::path& file) {
  if (file.extension() == kSessionSuffix) return IsRecordedSession(file.stem().native());
  if (file.extension() != kChunksSuffix) return false;
  const fs::path stem = StemOfPart(file);
  return (stem.has_extension() && IsRecordedSession(stem.stem().native())) || BeginsWithChunk(file);
}

bool IsPartOfTrace(const fs::path& file) {
  if (file.extension() == kPartialSuffix) {
    return file.stem().extension() == kChunksSuffix &&
           HoldsRecords(file.parent_path() / file.stem());
  }
  return HoldsRecords(file) || file.filename() == kRosterFile || file.filename() == kTurnFolder ||
         IsDraftFolder(file);
}

Status InTheWay(const fs::path& path) {
  return Status::Error(path.string() + ": exists, and is not a trace or an empty folder");
}

}  // namespace

bool IsRecordedSession(std::string_view name) {
  constexpr size_t kDigits = 12;
  return name.size() == kDigits &&
         name.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool IsTraceFolder(const fs::path& path) {
  const Result<std::vector<fs::path>> files = ListFiles(path, "");
  return files.ok() && std::ranges::any_of(*files, [](const fs::path& file) {
           return file.extension() == kChunksSuffix || file.extension() == kSessionSuffix;
         });
}

bool HoldsRecording(const fs::path& folder) {
  const Result<std::vector<fs::path>> files = ListFiles(folder, "");
  return files.ok() && std::ranges::any_of(*files, HoldsRecords);
}

bool HasNameOfTraceFile(const fs::path& file) {
  return file.extension() == kChunksSuffix || file.extension() == kSessionSuffix ||
         file.filename() == kRosterFile || file.filename() == kTurnFolder;
}

Status CreateTraceFolder(const fs::path& path, bool replace) {
  RETURN_IF_ERROR(MakePrivateFolder(path));
  RETURN_IF_ERROR(MayBeginTrace(path, replace));
  return EmptyTraceFolder(path);
}

Status MakePrivateFolder(const fs::path& path) {
  std::error_code ignored;
  const fs::path folder = path.has_filename() ? path : path.parent_path();
  if (folder.has_parent_path()) fs::create_directories(folder.parent_path(), ignored);
  if (mkdir(folder.c_str(), 0700) == 0) return {};
  const Status failure = SystemError(path, "create");
  if (fs::is_directory(folder, ignored)) return {};
  return fs::exists(folder, ignored) ? InTheWay(path) : failure;
}

Status MayBeginTrace(const fs::path& folder, bool replace) {
  if (std::error_code ignored; !fs::is_directory(folder, ignored)) return InTheWay(folder);
  ASSIGN_OR_RETURN(const std::vector<fs::path> files, ListFiles(folder, ""));
  const auto stranger = std::ranges::find_if_not(files, IsPartOfTrace);
  if (std::ranges::none_of(files, HoldsRecords)) {
    return stranger == files.end() ? Status() : InTheWay(folder);
  }
  if (!replace) {
    return Status::Error(folder.string() + ": holds a trace already; --force replaces it");
  }
  if (stranger != files.end()) {
    return Status::Error(fmt::format("{}: will not replace a folder that also holds {}",
                                     folder.string(), stranger->filename().string()));
  }
  // Taking the rings in is what removes them.
  if (TakeInAbandonedRings(folder).still_recording) {
    return Status::Error(folder.string() + ": is still being recorded");
  }
  return {};
}

Status EmptyTraceFolder(const fs::path& folder) {
  ASSIGN_OR_RETURN(const std::vector<fs::path> files, ListFiles(folder, ""));
  for (const fs::path& file : files) {
    if (!IsPartOfTrace(file) || file.filename() == kTurnFolder || IsDraftFolder(file)) continue;
    if (unlink(file.c_str()) != 0 && errno != ENOENT) return SystemError(folder, "replace");
  }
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

std::string StemOf(const Source& source) {
  return fmt::format("{}.{}-{}", source.session, source.pid, source.image);
}

std::string PartName(const Source& source, int64_t part) {
  if (part == 0) return StemOf(source) + kChunksSuffix;
  return fmt::format("{}{}{:08}{}", StemOf(source), kPartMark, part, kChunksSuffix);
}

std::string StemOfPart(const fs::path& part) {
  const fs::path stem = part.stem();
  return stem.extension().native().starts_with(kPartMark) ? stem.stem() : stem;
}

Status AppendWhole(const fs::path& path, std::string_view chunks) {
  ASSIGN_OR_RETURN(File file, File::Open(path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW));
  struct stat before{};
  const bool has_size = fstat(file.descriptor(), &before) == 0;
  const Status written = file.Write(chunks);
  // The caller offers the chunk again, so half of it would only look like damage.
  if (!written.ok() && has_size) std::ignore = ftruncate(file.descriptor(), before.st_size);
  return written;
}

Status ChunkStore::Append(const Chunk& chunk) const {
  fs::path latest = folder_ / PartName(chunk.source, 0);
  if (const Result<std::vector<fs::path>> files = ListFiles(folder_, kChunksSuffix); files.ok()) {
    const std::string stem = StemOf(chunk.source);
    for (auto file = std::ranges::upper_bound(*files, latest);
         file != files->end() && StemOfPart(*file) == stem; ++file) {
      latest = *file;
    }
  }
  return AppendWhole(latest, EncodeChunk(chunk));
}

}  // namespace gpurewind::schema
