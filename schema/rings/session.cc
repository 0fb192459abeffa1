#include "schema/rings/session.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <fstream>
#include <random>

#include "base/lists/facts.h"
#include "schema/chunks/inventory.h"

namespace gpurewind::schema {
namespace {

namespace fs = std::filesystem;

using namespace std::chrono_literals;

constexpr std::string_view kRingFolderPrefix = "gpurewind-";
// In a ring folder, two lines: the mount namespace in which the second is the trace's path.
constexpr char kOwnerFile[] = "trace";
// Stands in for the trace's folder until that has been opened. Nothing can be written below it.
constexpr char kNoFolder[] = "/dev/null";
// Some cluster file systems keep locks to one machine, so the session file is also touched.
constexpr Time kHeartbeat = 10'000'000'000;
constexpr auto kMaxSilence = 60s;
// For rings whose trace is not where it was: it may be renamed, or in another container.
constexpr auto kOrphanLifetime = 24h;

std::string RingFolderName(std::string_view session) {
  return fmt::format("{}{}", kRingFolderPrefix, session);
}

std::string SessionOf(const fs::path& ring_folder) {
  return ring_folder.filename().native().substr(kRingFolderPrefix.size());
}

std::string MountNamespace() {
  std::error_code ignored;
  return fs::read_symlink("/proc/self/ns/mnt", ignored);
}

bool IsOlderThan(const fs::path& path, std::chrono::seconds age) {
  std::error_code error;
  const fs::file_time_type written = fs::last_write_time(path, error);
  return error || fs::file_time_type::clock::now() - written >= age;
}

// A shared lock, so that two who ask do not take each other for the holder.
bool IsLocked(const fs::path& path) {
  const Result<File> file = File::Open(path, O_RDONLY | O_NONBLOCK);
  return file.ok() && flock(file->descriptor(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

Status CreateFile(const fs::path& path, std::string_view bytes) {
  ASSIGN_OR_RETURN(File file, File::Open(path, O_WRONLY | O_CREAT | O_EXCL));
  return file.Write(bytes);
}

// Gives the budget file, locked. The owner is named last, which marks the folder as complete.
Result<File> FillRingFolder(const fs::path& ring_folder, const fs::path& trace_folder,
                            int64_t bytes) {
  const Budget budget{kBudgetMagic, bytes, 0};
  RETURN_IF_ERROR(CreateFile(ring_folder / kBudgetFile,
                             {reinterpret_cast<const char*>(&budget), sizeof budget}));
  ASSIGN_OR_RETURN(File file, File::Open(ring_folder / kBudgetFile, O_RDONLY));
  file.Lock();
  RETURN_IF_ERROR(CreateFile(ring_folder / kOwnerFile,
                             fmt::format("{}\n{}", MountNamespace(), trace_folder.string())));
  return file;
}

// The session file goes first: if only the folder is left, nothing is missing from the trace.
void RemoveSession(const fs::path& session_file, const fs::path& ring_folder) {
  std::error_code ignored;
  fs::remove(session_file, ignored);
  fs::remove_all(ring_folder, ignored);
}

// Taking in rings that cannot be read would only remove them.
bool IsOfOtherVersion(const fs::path& ring_folder) {
  const Result<MappedFile> budget = MappedFile::Open(ring_folder / kBudgetFile);
  // It is 0 until its supervisor has set it up.
  return budget.ok() && budget->bytes().size() >= sizeof kBudgetMagic &&
         budget->As<uint64_t>() != 0 && budget->As<uint64_t>() != kBudgetMagic;
}

// A trace may come from anyone, and must not steer us to some other folder.
bool IsOwnRingFolder(const fs::path& folder, std::string_view session) {
  struct stat status{};
  return folder.filename() == RingFolderName(session) && lstat(folder.c_str(), &status) == 0 &&
         S_ISDIR(status.st_mode) && (status.st_uid == geteuid() || geteuid() == 0) &&
         access((folder / kBudgetFile).c_str(), R_OK | W_OK) == 0 && !IsOfOtherVersion(folder);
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

std::vector<Chunk> ReadLeftBehind(const fs::path& ring_folder) {
  std::vector<Chunk> chunks;
  const Result<std::vector<fs::path>> paths = ListFiles(ring_folder, kChunksSuffix);
  for (const fs::path& path : paths.ok() ? *paths : std::vector<fs::path>()) {
    const Result<MappedFile> file = MappedFile::Open(path);
    if (!file.ok()) continue;
    std::ignore = DecodeChunks(file->bytes(), [&](const Chunk& chunk) { chunks.push_back(chunk); });
  }
  return chunks;
}

// Where the rings' trace was when the recording began.
fs::path OwnerOf(const fs::path& ring_folder) {
  std::string mounts;
  std::string trace_folder;
  std::ifstream owner(ring_folder / kOwnerFile);
  std::getline(std::getline(owner, mounts), trace_folder, '\0');
  return trace_folder;
}

// Whether the original is elsewhere, and still waits for these rings.
bool IsCopy(const fs::path& session_file, const fs::path& ring_folder) {
  const fs::path owner = OwnerOf(ring_folder);
  std::error_code ignored;
  return !owner.empty() && fs::exists(owner / session_file.filename(), ignored) &&
         !fs::equivalent(owner, session_file.parent_path(), ignored);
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
  if (IsLocked(budget->path())) {
    recovery.still_recording = true;
    return;
  }

  DropTornChunks(session_file.parent_path(), session);
  const ChunkStore store(session_file.parent_path());
  RingDrain drain(ring_folder, session, host);
  const std::vector<Chunk> left = ReadLeftBehind(ring_folder);
  if (IsCopy(session_file, ring_folder) ||
      !std::ranges::all_of(left, [&](const Chunk& chunk) { return store.Append(chunk).ok(); }) ||
      !drain.Drain([&](const Chunk& chunk) { return store.Append(chunk); }).ok()) {
    recovery.unstored.insert(recovery.unstored.end(), left.begin(), left.end());
    RingDrain peek(ring_folder, session, host, RingDrain::Mode::kPeek);
    std::ignore = peek.Drain([&](const Chunk& chunk) {
      recovery.unstored.push_back(chunk);
      return Status();
    });
    recovery.still_recording |= peek.has_writers();
  } else if (drain.has_writers()) {
    recovery.still_recording = true;
  } else if (CloseFilesOfSession(session_file.parent_path(), {session, host}).ok()) {
    RemoveSession(session_file, ring_folder);
  }
}

void Sweep(const fs::path& ring_folder) {
  const std::string session = SessionOf(ring_folder);
  const fs::path session_file = OwnerOf(ring_folder) / (session + kSessionSuffix);
  std::error_code error;
  if (fs::exists(session_file, error)) {
    RingRecovery ignored;
    return TakeIn(session_file, ignored);
  }
  if (!IsOlderThan(ring_folder, kOrphanLifetime)) return;
  RingDrain peek(ring_folder, session, "", RingDrain::Mode::kPeek);
  std::ignore = peek.Drain([](const Chunk& /*unwanted*/) { return Status(); });
  if (!peek.has_writers()) fs::remove_all(ring_folder, error);
}

}  // namespace

std::string HostName() {
  char name[HOST_NAME_MAX + 1] = {};
  gethostname(name, HOST_NAME_MAX);
  return name;
}

Result<Session> Session::Begin(const fs::path& trace_folder, const fs::path& ring_parent,
                               int64_t ring_budget) {
  ASSIGN_OR_RETURN(Session session, Prepare(trace_folder, ring_parent, ring_budget));
  const Status entered = session.Enter();
  if (entered.ok()) return session;
  session.Discard();
  return entered;
}

Result<Session> Session::Prepare(const fs::path& trace_folder, const fs::path& ring_parent,
                                 int64_t ring_budget) {
  std::random_device random;
  const Source source{fmt::format("{:08x}{:04x}", random(), random() & 0xFFFF), HostName()};
  std::error_code error;
  const fs::path folder = fs::absolute(trace_folder, error);
  if (error) return Status::Error(trace_folder.string() + ": " + error.message());
  ASSIGN_OR_RETURN(File held_folder, File::Open(kNoFolder, O_RDONLY));
  const fs::path ring_folder = fs::absolute(ring_parent, error) / RingFolderName(source.session);
  if (mkdir(ring_folder.c_str(), 0700) != 0) return SystemError(ring_folder, "create");
  Result<File> budget = FillRingFolder(ring_folder, folder, ring_budget);
  if (budget.ok()) return Session(folder, std::move(held_folder), std::move(*budget), source);
  fs::remove_all(ring_folder, error);
  return budget.status();
}

Status Session::Enter() {
  ASSIGN_OR_RETURN(const File folder, File::Open(first_name_, O_RDONLY | O_DIRECTORY));
  if (dup3(folder.descriptor(), held_folder_.descriptor(), O_CLOEXEC) < 0) {
    return SystemError(first_name_, "open");
  }
  // So the trace opens, however early a kill comes. Readers drop the writer's own copy.
  RETURN_IF_ERROR(ChunkStore(first_name_).Append(opening_));
  ASSIGN_OR_RETURN(
      File file, File::Open(first_name_ / (name() + kSessionSuffix), O_WRONLY | O_CREAT | O_EXCL));
  file.Lock();
  const Status written = file.Write(fmt::format("{}\n{}\n", source_.host, ring_folder_.string()));
  if (!written.ok()) unlink(file.path().c_str());
  file_ = std::move(file);
  return written;
}

fs::path Session::HeldFolder() const {
  return fmt::format("/proc/self/fd/{}", held_folder_.descriptor());
}

fs::path Session::trace_folder() const {
  std::error_code error;
  const fs::path now = fs::read_symlink(HeldFolder(), error);
  return error || now == kNoFolder || now.native().ends_with(" (deleted)") ? first_name_ : now;
}

Status Session::NamingFolder(const Status& status) const {
  const std::string held = HeldFolder();
  if (!status.message().starts_with(held)) return status;
  return Status::Error(trace_folder().string() + status.message().substr(held.size()));
}

void Session::Discard() const {
  std::error_code ignored;
  fs::remove_all(ring_folder_, ignored);
}

void Session::LeaveBehind(const Chunk& chunk) const {
  std::ignore = ChunkStore(ring_folder_).Append(chunk);
}

Chunk Session::ChunkWith(const ProcessEnd& end) const {
  Chunk chunk{source_, opening_.clock_offset, {{kDefinitionRing, kUnnumberedSequence}}};
  chunk.slices[0].Append(end);
  return chunk;
}

Session::Session(fs::path trace_folder, File held_folder, File budget, const Source& source)
    : source_(source),
      first_name_(std::move(trace_folder)),
      held_folder_(std::move(held_folder)),
      budget_(std::move(budget)),
      ring_folder_(budget_.path().parent_path()),
      store_(std::make_unique<RollingStore>(HeldFolder(), source)),
      writer_(std::bind_front(&RollingStore::Append, store_.get()), source, ClockOffset()),
      drain_(ring_folder_, source.session, source.host) {
  // Even a session that records nothing leaves a trace that opens.
  writer_.Write(kDefinitionRing, Fact(writer_.Text(kOriginFact), writer_.Text(kRecordedOrigin)));
  writer_.Write(kDefinitionRing, Fact(writer_.Text(kClosesFilesFact), 0));
  opening_ = writer_.pending();
}

Status Session::Drain(const std::function<void(const Chunk&)>& peek, Time patience) {
  if (file_ && Now() - last_heartbeat_ >= kHeartbeat) {
    futimens(file_->descriptor(), nullptr);
    last_heartbeat_ = Now();
  }
  if (const int64_t removed = disk_limit().TakeRemovedCount(); removed > 0) {
    const uint32_t reason = writer_.Text(kRemovedWhole);
    writer_.Write(kDefinitionRing, Gap(0, kNever, removed, reason, GapKind::Trimmed));
  }
  RETURN_IF_ERROR(NamingFolder(writer_.Flush()));
  const Status status = drain_.Drain(
      [&](const Chunk& chunk) {
        if (peek) peek(chunk);
        return store_->Append(chunk);
      },
      patience);
  for (const Source& source : drain_.ended()) store_->End(source);
  return NamingFolder(status);
}

Status Session::End() {
  if (Status drained = Drain(); !drained.ok()) {
    LeaveBehind(writer_.pending());
    return drained;
  }
  if (drain_.has_writers()) return {};
  RETURN_IF_ERROR(NamingFolder(CloseFilesOfSession(HeldFolder(), source_)));
  RemoveSession(HeldFolder() / (name() + kSessionSuffix), ring_folder_);
  return {};
}

RingRecovery TakeInAbandonedRings(const fs::path& trace_folder) {
  RingRecovery recovery;
  if (const auto sessions = ListFiles(trace_folder, kSessionSuffix); sessions.ok()) {
    for (const fs::path& session_file : *sessions) TakeIn(session_file, recovery);
  }
  return recovery;
}

bool IsBeingRecorded(const fs::path& trace_folder) {
  const Result<std::vector<fs::path>> sessions = ListFiles(trace_folder, kSessionSuffix);
  return sessions.ok() && std::ranges::any_of(*sessions, [](const fs::path& path) {
           if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return false;
           std::string host;
           std::getline(std::ifstream(path), host);
           return IsLocked(path) || (host != HostName() && !IsOlderThan(path, kMaxSilence));
         });
}

std::vector<fs::path> FindOrphanedRings(const fs::path& ring_parent) {
  Result<std::vector<fs::path>> folders = ListFiles(ring_parent, "");
  if (!folders.ok()) return {};
  std::erase_if(*folders, [](const fs::path& folder) {
    struct stat status{};
    return !folder.filename().native().starts_with(kRingFolderPrefix) ||
           !IsOwnRingFolder(folder, SessionOf(folder)) || lstat(folder.c_str(), &status) != 0 ||
           status.st_uid != geteuid() ||
           (access((folder / kOwnerFile).c_str(), F_OK) != 0 &&
            !IsOlderThan(folder, kMaxSilence)) ||
           IsLocked(folder / kBudgetFile);
  });
  return std::move(*folders);
}

void SweepOrphanedRings(const fs::path& ring_parent) {
  for (const fs::path& ring_folder : FindOrphanedRings(ring_parent)) Sweep(ring_folder);
}

}  // namespace gpurewind::schema
