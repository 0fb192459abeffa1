#include "schema/session.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <fstream>
#include <random>

#include "schema/facts.h"

namespace gpurewind::schema {
namespace {

namespace fs = std::filesystem;

std::string RingFolderName(std::string_view session) {
  return fmt::format("gpurewind-{}", session);
}

Status CreateBudget(const fs::path& ring_folder, int64_t bytes) {
  const Budget budget{kBudgetMagic, bytes, 0};
  ASSIGN_OR_RETURN(File file, File::Open(ring_folder / kBudgetFile, O_WRONLY | O_CREAT | O_EXCL));
  return file.Write({reinterpret_cast<const char*>(&budget), sizeof budget});
}

// The session file goes first: if only the folder is left, nothing is missing from the trace.
void RemoveSession(const fs::path& session_file, const fs::path& ring_folder) {
  std::error_code ignored;
  fs::remove(session_file, ignored);
  fs::remove_all(ring_folder, ignored);
}

// A trace may come from anyone, and must not steer us to some other folder.
bool IsOwnRingFolder(const fs::path& folder, std::string_view session) {
  struct stat status{};
  return folder.filename() == RingFolderName(session) && lstat(folder.c_str(), &status) == 0 &&
         S_ISDIR(status.st_mode) && (status.st_uid == geteuid() || geteuid() == 0) &&
         access((folder / kBudgetFile).c_str(), R_OK | W_OK) == 0;
}

// A chunk that was being written at the kill is still in its rings.
void DropTornChunks(const fs::path& trace_folder, const std::string& session) {
  const Result<std::vector<fs::path>> files = ListFiles(trace_folder, kChunksSuffix);
  if (!files.ok()) return;
  for (const fs::path& path : *files) {
    if (!path.filename().native().starts_with(session + '.') || fs::is_symlink(path)) continue;
    const Result<MappedFile> file = MappedFile::Open(path);
    if (!file.ok()) continue;
    const size_t whole = SizeWithoutTornChunk(file->bytes());
    std::error_code ignored;
    if (whole < file->bytes().size()) fs::resize_file(path, whole, ignored);
  }
}

void TakeIn(const fs::path& session_file, RingRecovery& recovery) {
  // Network file systems grant an exclusive lock only on a file that is open for writing.
  Result<File> file = File::Open(session_file, O_RDWR | O_NONBLOCK);
  if (!file.ok()) file = File::Open(session_file, O_RDONLY | O_NONBLOCK);
  std::error_code ignored;
  if (!file.ok() || !fs::is_regular_file(session_file, ignored)) return;

  const std::string session = session_file.stem();
  std::string host;
  std::string ring_folder;
  std::ifstream lines(session_file);
  std::getline(std::getline(lines, host), ring_folder);
  if (!IsOwnRingFolder(ring_folder, session)) {
    if (!file->TryLock() && errno == EWOULDBLOCK) {
      recovery.still_recording = true;
    } else if (fs::exists(session_file, ignored)) {
      recovery.hosts_with_missing_rings.push_back(host);
    }
    return;
  }

  // The folder's lock makes two commands take turns; the budget's is the supervisor's own, and
  // holds even if this trace is a copy, or its file system has no locks.
  Result<File> turn = File::Open(ring_folder, O_RDONLY | O_DIRECTORY);
  if (turn.ok()) turn->Lock();
  Result<File> budget = File::Open(fs::path(ring_folder) / kBudgetFile, O_RDONLY);
  if (!budget.ok()) return;
  if (!budget->TryLock()) {
    recovery.still_recording = true;
    return;
  }

  DropTornChunks(session_file.parent_path(), session);
  const ChunkStore store(session_file.parent_path());
  RingDrain drain(ring_folder, session, host);
  if (!drain.Drain([&](const Chunk& chunk) { return store.Append(chunk); }).ok()) {
    RingDrain peek(ring_folder, session, host, RingDrain::Mode::kPeek);
    std::ignore = peek.Drain([&](const Chunk& chunk) {
      recovery.unstored.push_back(chunk);
      return Status();
    });
    recovery.still_recording |= peek.has_writers();
  } else if (drain.has_writers()) {
    recovery.still_recording = true;
  } else {
    RemoveSession(session_file, ring_folder);
  }
}

}  // namespace

std::string HostName() {
  char name[HOST_NAME_MAX + 1] = {};
  gethostname(name, HOST_NAME_MAX);
  return name;
}

Result<Session> Session::Begin(const fs::path& trace_folder, const fs::path& ring_parent,
                               int64_t ring_budget) {
  std::random_device random;
  const Source source{fmt::format("{:08x}{:04x}", random(), random() & 0xFFFF), HostName()};
  const fs::path folder = fs::absolute(trace_folder);
  const fs::path ring_folder = fs::absolute(ring_parent) / RingFolderName(source.session);

  // The rings are named before they exist, so that no kill leaves them unnamed.
  ASSIGN_OR_RETURN(File file, File::Open(folder / (source.session + kSessionSuffix),
                                         O_WRONLY | O_CREAT | O_EXCL));
  file.TryLock();
  Status status = file.Write(fmt::format("{}\n{}\n", source.host, ring_folder.string()));
  if (status.ok() && mkdir(ring_folder.c_str(), 0700) != 0) {
    status = SystemError(ring_folder, "create");
  }
  if (status.ok()) status = CreateBudget(ring_folder, ring_budget);
  Result<File> budget = status.ok() ? File::Open(ring_folder / kBudgetFile, O_RDONLY) : status;
  if (!budget.ok()) {
    RemoveSession(file.path(), ring_folder);
    return budget.status();
  }
  budget->Lock();
  return Session(std::move(file), std::move(*budget), source);
}

Session::Session(File file, File budget, const Source& source)
    : file_(std::move(file)),
      budget_(std::move(budget)),
      ring_folder_(budget_.path().parent_path()),
      store_(file_.path().parent_path()),
      writer_(store_, source, ClockOffset()),
      drain_(ring_folder_, source.session, source.host) {
  // Even a session that records nothing leaves a trace that opens.
  writer_.Write(kDefinitionRing, Fact(writer_.Text(kOriginFact), writer_.Text(kRecordedOrigin)));
}

Status Session::Drain() {
  RETURN_IF_ERROR(writer_.Flush());
  return drain_.Drain([&](const Chunk& chunk) { return store_.Append(chunk); });
}

Status Session::End() {
  RETURN_IF_ERROR(Drain());
  if (!drain_.has_writers()) RemoveSession(file_.path(), ring_folder_);
  return {};
}

RingRecovery TakeInAbandonedRings(const fs::path& trace_folder) {
  RingRecovery recovery;
  if (const auto sessions = ListFiles(trace_folder, kSessionSuffix); sessions.ok()) {
    for (const fs::path& session_file : *sessions) TakeIn(session_file, recovery);
  }
  return recovery;
}

}  // namespace gpurewind::schema
