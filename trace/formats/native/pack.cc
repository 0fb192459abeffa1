#include "trace/formats/native/pack.h"

#include <fmt/format.h>

#include "schema/chunks/trace_folder.h"
#include "schema/chunks/whole_output.h"
#include "trace/formats/native/native.h"
#include "trace/formats/native/pack_redaction.h"

namespace gpurewind::inline trace {
namespace {

namespace fs = std::filesystem;

// Mapped pages count as this process's memory until it lets go of them.
constexpr size_t kMaxMappedOfPack = 32 << 20;

Status CopyChunks(const fs::path& trace, const ChunkBytesSink& write) {
  if (schema::IsTraceFolder(trace)) return CopyNativeFolder(trace, write);
  ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(trace));
  Status written;
  size_t copied = 0;
  const auto scanned =
      schema::ScanChunks(file.bytes(), [&](const schema::ChunkOutline& chunk, size_t at) {
        if (!written.ok() || at - copied < kMaxMappedOfPack) return;
        written = write(file.bytes().substr(copied, at + chunk.size - copied));
        copied = at + chunk.size;
        file.Release();
      });
  if (!scanned.ok())
    return Status::Error(fmt::format("{}: {}", trace.string(), scanned.status().message()));
  return written.ok() ? write(file.bytes().substr(copied)) : written;
}

Status WriteRedacted(ChunkRedactor& redactor, const fs::path& file,
                     const std::function<Status(const ChunkBytesSink&)>& copy) {
  return schema::WriteWholeFile(file, [&](File& out) {
    return copy([&](std::string_view chunks) {
      return redactor.Redact(chunks, std::bind_front(&File::Write, &out));
    });
  });
}

}  // namespace

Status PackFolder(const fs::path& folder, const fs::path& file) {
  return schema::WriteWholeFile(file, [&](File& out) {
    return CopyNativeFolder(folder, std::bind_front(&File::Write, &out));
  });
}

Status PackTrace(const Trace& trace, const fs::path& file) {
  return schema::WriteWholeFile(
      file, [&](File& out) { return WriteNativeFile(trace, std::bind_front(&File::Write, &out)); });
}

bool HoldsChunks(const fs::path& path) {
  if (std::error_code ignored; !fs::is_regular_file(path, ignored))
    return schema::IsTraceFolder(path);
  const Result<MappedFile> file = MappedFile::Open(path);
  return file.ok() && file->bytes().starts_with(schema::kChunkMagic);
}

Result<std::vector<std::string>> PackRedacted(const fs::path& trace, const fs::path& file) {
  ChunkRedactor redactor;
  RETURN_IF_ERROR(CopyChunks(trace, [&](std::string_view chunks) {
    redactor.LearnHostsIn(chunks);
    return Status();
  }));
  if (!redactor.has_seen_records())
    return Status::Error(trace.string() + ": holds no readable chunk");
  RETURN_IF_ERROR(WriteRedacted(redactor, file, std::bind_front(CopyChunks, trace)));
  std::vector<std::string> warnings;
  for (const std::string& loss : redactor.losses())
    warnings.push_back(fmt::format("{}: {}", trace.string(), loss));
  return warnings;
}

Status PackRedacted(const Trace& trace, const fs::path& file) {
  ChunkRedactor redactor;
  for (const Session& session : trace.sessions) redactor.LearnHost(trace.names[session.host]);
  for (const Process& process : trace.processes) redactor.LearnHost(trace.names[process.host]);
  return WriteRedacted(redactor, file,
                       [&](const ChunkBytesSink& write) { return WriteNativeFile(trace, write); });
}

}  // namespace gpurewind::inline trace
