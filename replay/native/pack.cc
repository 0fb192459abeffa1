#include "replay/native/pack.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include "replay/native/native.h"
#include "replay/trace/endings.h"
#include "schema/session.h"

namespace gpurewind {
namespace {

namespace fs = std::filesystem;
using schema::kDefinitionRing;

Status AppendChunks(const fs::path& folder, bool is_growing, File& out) {
  ASSIGN_OR_RETURN(const std::vector<fs::path> paths,
                   schema::ListFiles(folder, schema::kChunksSuffix));
  for (const fs::path& path : paths) {
    const Result<MappedFile> file = MappedFile::Open(path);
    // A live recording drops its oldest files.
    if (std::error_code ignored; !file.ok() && is_growing && !fs::exists(path, ignored)) continue;
    if (!file.ok()) return file.status();
    const std::string_view bytes = file->bytes();
    RETURN_IF_ERROR(
        out.Write(is_growing ? bytes.substr(0, schema::SizeWithoutTornChunk(bytes)) : bytes));
  }
  return {};
}

// What the folder's session files say, as chunks in `scratch`.
Status WriteState(const schema::RingRecovery& recovery, const fs::path& scratch) {
  schema::SourceWriter writer(schema::ChunkStore(scratch), {"packed"}, 0);
  const auto write_fact = [&](std::string_view key) {
    writer.Write(kDefinitionRing, schema::Fact(writer.Text(key), writer.Text("1")));
  };
  write_fact(kFinishedFact);
  if (recovery.still_recording) write_fact(kStillRecordingFact);
  for (const std::string& host : recovery.hosts_with_missing_rings) {
    const std::string reason =
        fmt::format("the recording on {} did not end, and its last moments are not here", host);
    writer.Write(kDefinitionRing,
                 schema::Gap(0, kNever, kUnknownSize, writer.Text(reason), GapKind::CutOff));
  }
  return writer.Flush();
}

// `fill` gets a scratch folder beside `file`, and the file to write.
Status WriteWhole(const fs::path& file, const std::function<Status(const fs::path&, File&)>& fill) {
  std::string scratch = file.parent_path() / ".gpurewind-pack-XXXXXX";
  if (mkdtemp(scratch.data()) == nullptr) return SystemError(file, "create");
  const auto write = [&]() -> Status {
    ASSIGN_OR_RETURN(File out, File::Open(fs::path(scratch) / "pack", O_WRONLY | O_CREAT | O_EXCL));
    RETURN_IF_ERROR(fill(fs::path(scratch) / "chunks", out));
    if (fsync(out.descriptor()) != 0 || rename(out.path().c_str(), file.c_str()) != 0) {
      return SystemError(file, "write");
    }
    return {};
  };
  const Status status = write();
  std::error_code ignored;
  fs::remove_all(scratch, ignored);
  return status;
}

}  // namespace

Status PackFolder(const fs::path& folder, const fs::path& file) {
  const schema::RingRecovery recovery = schema::TakeInAbandonedRings(folder);
  ASSIGN_OR_RETURN(const std::vector<fs::path> paths,
                   schema::ListFiles(folder, schema::kChunksSuffix));
  if (paths.empty() && recovery.unstored.empty()) {
    return Status::Error(folder.string() + ": holds no readable chunk");
  }
  return WriteWhole(file, [&](const fs::path& scratch, File& out) -> Status {
    // First, so that the file begins as a trace even if the folder's first chunk is damaged.
    RETURN_IF_ERROR(schema::MakePrivateFolder(scratch));
    RETURN_IF_ERROR(WriteState(recovery, scratch));
    RETURN_IF_ERROR(AppendChunks(scratch, false, out));
    RETURN_IF_ERROR(AppendChunks(folder, recovery.still_recording, out));
    for (const schema::Chunk& chunk : recovery.unstored) {
      RETURN_IF_ERROR(out.Write(schema::EncodeChunk(chunk)));
    }
    return {};
  });
}

Status PackTrace(const Trace& trace, const fs::path& file) {
  return WriteWhole(file, [&](const fs::path& scratch, File& out) -> Status {
    RETURN_IF_ERROR(WriteNative(trace, scratch, false));
    return AppendChunks(scratch, false, out);
  });
}

}  // namespace gpurewind
