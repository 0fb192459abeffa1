#include "schema/chunks/inventory.h"

#include <fstream>
#include <map>

#include "schema/chunks/trace_folder.h"
#include "schema/rings/ring_layout.h"

namespace gpurewind::schema {
namespace {

namespace fs = std::filesystem;

// By stem.
std::map<std::string, fs::path> LastParts(const fs::path& folder, std::string_view session) {
  std::map<std::string, fs::path> parts;
  const Result<std::vector<fs::path>> files = ListFiles(folder, kChunksSuffix);
  for (const fs::path& file : files.ok() ? *files : std::vector<fs::path>()) {
    if (SessionOfFile(file) == session) parts[StemOfPart(file)] = file;
  }
  return parts;
}

// Empty if the file is closed already, or has no readable last chunk.
std::optional<Source> SourceIfOpen(const fs::path& path) {
  const Result<MappedFile> file = MappedFile::Open(path);
  if (!file.ok()) return std::nullopt;
  std::string_view last;
  std::ignore = ScanChunks(file->bytes(), [&](const ChunkOutline& chunk, size_t at) {
    last = file->bytes().substr(at, chunk.size);
  });
  std::optional<Source> source;
  std::ignore = DecodeChunks(last, [&](const Chunk& chunk) {
    if ((chunk.flags & kClosingFlag) == 0) source = chunk.source;
  });
  return source;
}

}  // namespace

Chunk ClosingChunk(const Source& source, const std::set<std::string>& stems) {
  Slice list{kDefinitionRing, kUnnumberedSequence};
  for (const std::string& stem : stems) {
    list.Append(Blob(kInlineText), kSourceFactPrefix + stem);
    list.Append(Fact(kInlineText, 0));
  }
  Chunk chunk{.source = source, .flags = kClosingFlag};
  if (!stems.empty()) chunk.slices.push_back(std::move(list));
  return chunk;
}

Status CloseFilesOfSession(const fs::path& folder, const Source& supervisor) {
  std::set<std::string> stems;
  for (const auto& [stem, file] : LastParts(folder, supervisor.session)) {
    stems.insert(stem);
    if (const std::optional<Source> source = SourceIfOpen(file); source && source->pid != 0) {
      RETURN_IF_ERROR(AppendWhole(file, EncodeChunk(ClosingChunk(*source))));
    }
  }
  Chunk closing = ClosingChunk(supervisor, stems);
  closing.clock_offset = ClockOffset();
  return ChunkStore(folder).Append(closing);
}

std::string SessionOfFile(const fs::path& file) {
  const std::string name = file.filename();
  return name.substr(0, name.find('.'));
}

std::set<std::string> SessionsInRoster(const fs::path& folder) {
  std::set<std::string> sessions;
  if (std::error_code ignored; !fs::is_regular_file(folder / kRosterFile, ignored)) return {};
  std::ifstream roster(folder / kRosterFile);
  for (std::string line; std::getline(roster, line) && !roster.eof();) {
    if (const std::string name = line.substr(0, line.find('\t')); IsRecordedSession(name)) {
      sessions.insert(name);
    }
  }
  return sessions;
}

}  // namespace gpurewind::schema
