#include "trace/formats/native/open_folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <thread>

#include "base/mapping_guard.h"
#include "schema/chunks/inventory.h"
#include "trace/derived/endings.h"
#include "trace/formats/native/native.h"

namespace gpurewind::inline trace {
namespace {

namespace fs = std::filesystem;
using schema::kDefinitionRing;

constexpr int kMaxTries = 50;
constexpr std::chrono::milliseconds kPause{20};

bool HasSameTrace(const std::vector<fs::path>& before, const std::vector<fs::path>& after) {
  std::set<std::string> sessions;
  for (const fs::path& path : after) sessions.insert(schema::SessionOfFile(path));
  return std::ranges::all_of(before, [&](const fs::path& path) {
    return path.extension() != schema::kChunksSuffix ||
           sessions.contains(schema::SessionOfFile(path));
  });
}

// Empty if files came or went meanwhile. On the last try only another trace counts as that: a live
// recording drops its oldest files, and a killed `record` leaves its turn taken.
Result<std::optional<OpenedFolder>> TryToOpen(const fs::path& folder, bool is_last_try) {
  OpenedFolder opened{schema::TakeInAbandonedRings(folder)};
  ASSIGN_OR_RETURN(const std::vector<fs::path> before, schema::ListFiles(folder, ""));
  opened.notes.roster = schema::SessionsInRoster(folder);
  for (const fs::path& path : before) {
    if (path.extension() == schema::kSessionSuffix) opened.notes.open_sessions.insert(path.stem());
    if (path.extension() != schema::kChunksSuffix) continue;
    Result<MappedFile> file = MappedFile::Open(path);
    if (file.ok()) {
      opened.files.emplace_back(path, std::move(*file));
    } else if (std::error_code ignored; fs::exists(fs::symlink_status(path, ignored))) {
      return file.status();
    }
  }
  ASSIGN_OR_RETURN(const std::vector<fs::path> after, schema::ListFiles(folder, ""));
  const bool is_steady =
      before == after && !std::ranges::binary_search(after, folder / schema::kTurnFolder);
  if (is_steady || (is_last_try && HasSameTrace(before, after))) return {std::move(opened)};
  return {std::nullopt};
}

Status WriteNotes(const OpenedFolder& opened, schema::SourceWriter& writer) {
  const auto write_fact = [&](std::string_view key) {
    writer.Write(kDefinitionRing, schema::Fact(writer.Text(key), writer.Text("1")));
  };
  write_fact(kFinishedFact);
  write_fact(schema::kClosesFilesFact);
  for (const std::string& session : opened.notes.roster)
    write_fact(schema::kRosterFactPrefix + session);
  for (const std::string& session : opened.notes.open_sessions) {
    write_fact(schema::kOpenSessionFactPrefix + session);
  }
  if (opened.recovery.still_recording) write_fact(kStillRecordingFact);
  for (const std::string& host : opened.recovery.hosts_with_missing_rings) {
    const std::string reason =
        fmt::format("the recording on {} did not end, and its last moments are not here", host);
    writer.Write(kDefinitionRing,
                 schema::Gap(0, kNever, kUnknownSize, writer.Text(reason), GapKind::CutOff));
  }
  return writer.Flush();
}

}  // namespace

Result<OpenedFolder> OpenFolder(const fs::path& folder) {
  for (int tries = 1; tries <= kMaxTries; ++tries) {
    ASSIGN_OR_RETURN(std::optional<OpenedFolder> opened, TryToOpen(folder, tries == kMaxTries));
    if (opened) return *std::move(opened);
    std::this_thread::sleep_for(kPause);
  }
  return ChangedWhileRead(folder);
}

Status CopyNativeFolder(const fs::path& folder, const ChunkBytesSink& write) {
  ASSIGN_OR_RETURN(const OpenedFolder opened, OpenFolder(folder));
  if (opened.files.empty() && opened.recovery.unstored.empty()) {
    return Status::Error(folder.string() + ": holds no readable chunk");
  }
  const auto store = [&](const schema::Chunk& chunk) { return write(EncodeChunk(chunk)); };
  // First, so that the file begins as a trace even if the folder's first chunk is damaged.
  const schema::Source pack{schema::kPackSession};
  schema::SourceWriter writer(store, pack, 0);
  RETURN_IF_ERROR(WriteNotes(opened, writer));
  for (const auto& [path, file] : opened.files) {
    std::string_view bytes = file.bytes();
    if (opened.recovery.still_recording)
      bytes = bytes.substr(0, schema::SizeWithoutTornChunk(bytes));
    // The kernel answers so where a read of our own would get SIGBUS.
    if (Status copied = write(bytes); !copied.ok()) {
      return errno == EFAULT ? ChangedWhileRead(path) : copied;
    }
    file.Release();
  }
  for (const schema::Chunk& chunk : opened.recovery.unstored) RETURN_IF_ERROR(store(chunk));
  return store(schema::ClosingChunk(pack));
}

}  // namespace gpurewind::inline trace
