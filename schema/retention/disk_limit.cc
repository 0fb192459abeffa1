#include "schema/retention/disk_limit.h"

#include <fcntl.h>

#include <algorithm>
#include <numeric>

#include "schema/chunks/trace_folder.h"

namespace gpurewind::schema {
namespace {

namespace fs = std::filesystem;

// As shares of the limit: what each session may write between two looks, and what a part's second
// half takes while it is copied.
constexpr int64_t kAllowanceShare = 256;
constexpr int64_t kCopyShare = 32;

// The first whole checkpoint from `from` on, else the last before that, else 0.
size_t CheckpointNear(std::string_view bytes, size_t from) {
  size_t found = 0;
  size_t at = 0;
  for (std::optional<ChunkOutline> chunk;
       found < from && at < bytes.size() && (chunk = OutlineOf(bytes.substr(at)));
       at += chunk->size) {
    if (at > 0 && CheckpointSize(bytes.substr(at)) > 0) found = at;
  }
  return found;
}

bool StartsWithCheckpoint(const fs::path& path) {
  const Result<MappedFile> file = MappedFile::Open(path);
  return file.ok() && CheckpointSize(file->bytes()) > 0;
}

// A reader sees the old file or the new one.
bool Replace(const fs::path& path, std::string_view bytes) {
  const fs::path copy = path.string() + kPartialSuffix;
  Result<File> file = File::Open(copy, O_WRONLY | O_CREAT | O_EXCL);
  if (!file.ok()) return false;
  std::error_code error;
  const auto last_write = fs::last_write_time(path, error);
  const bool is_whole = !error && file->Write(bytes).ok();
  if (is_whole) {
    fs::last_write_time(copy, last_write, error);
    fs::rename(copy, path, error);
  }
  if (is_whole && !error) return true;
  fs::remove(copy, error);
  return false;
}

}  // namespace

void DiskLimit::MakeRoom(int64_t size) {
  allowance_ -= size;
  if (allowance_ >= 0) return;
  allowance_ = bytes_ / kAllowanceShare;
  int64_t sessions = 0;
  std::vector<Files> sources = ListOwnMachines(sessions);
  // The others may each be about to write as much.
  const int64_t reserve = bytes_ / kCopyShare + sessions * (allowance_ + size);
  const auto total = [&] {
    return std::accumulate(sources.begin(), sources.end(), int64_t{0},
                           [](int64_t sum, const Files& files) { return sum + files.size; });
  };
  while (total() > bytes_ - std::min(reserve, std::max(bytes_ / 2, size))) {
    if (DropSome(sources)) continue;
    was_exceeded_ |= total() + size > bytes_;
    return;
  }
}

std::vector<DiskLimit::Files> DiskLimit::ListOwnMachines(int64_t& running_sessions) {
  const Result<std::vector<fs::path>> paths = ListFiles(folder_, "");
  if (!paths.ok()) return {};
  std::map<std::string, Files> by_stem;
  std::set<std::string> running = {session_};
  for (const fs::path& path : *paths) {
    const std::string stem = StemOfPart(path);
    const std::string session = stem.substr(0, stem.find('.'));
    std::error_code error;
    if (path.extension() != kChunksSuffix || !IsOfThisMachine(session, path)) continue;
    const auto size = static_cast<int64_t>(fs::file_size(path, error));
    if (error || fs::is_symlink(path, error)) continue;
    const bool is_running =
        std::ranges::binary_search(*paths, folder_ / (session + kSessionSuffix));
    if (is_running) running.insert(session);
    Files& files = by_stem[stem];
    files.parts.push_back({path, size});
    files.size += size;
    files.last_write = fs::last_write_time(path, error);
    files.is_supervisors = stem.ends_with(".0-0");
    files.has_ended = session == session_ ? !running_.contains(stem) : !is_running;
    files.may_grow_unseen = session != session_ && is_running;
  }
  running_sessions = std::ssize(running);
  std::vector<Files> sources;
  sources.reserve(by_stem.size());
  for (auto& [stem, files] : by_stem) sources.push_back(std::move(files));
  return sources;
}

bool DiskLimit::IsOfThisMachine(const std::string& session, const fs::path& file) {
  if (!hosts_.contains(session)) {
    const Result<MappedFile> bytes = MappedFile::Open(file);
    const auto first = bytes.ok() ? OutlineOf(bytes->bytes()) : std::nullopt;
    if (!first) return false;
    std::ignore = DecodeChunks(bytes->bytes().substr(0, first->size),
                               [&](const Chunk& chunk) { hosts_[session] = chunk.source.host; });
  }
  return hosts_.contains(session) && hosts_[session] == hosts_[session_];
}

// The largest gives way, so a process that has hung or died keeps its last moments however long
// the others go on. Ended processes together keep no more than half.
bool DiskLimit::DropSome(std::vector<Files>& sources) {
  std::ranges::sort(sources, std::greater(), &Files::size);
  int64_t ended_size = 0;
  for (const Files& files : sources) ended_size += files.has_ended ? files.size : 0;
  // Among those of about the largest size first, and among all as a last resort.
  const auto shrink = [&](bool only_ended, int64_t ratio, bool at_any_cost) {
    int64_t largest = 0;
    return std::ranges::any_of(sources, [&](Files& files) {
      if (only_ended && !files.has_ended) return false;
      largest = std::max(largest, files.size);
      return files.size >= largest / ratio && Shrink(files, at_any_cost);
    });
  };
  if (ended_size > bytes_ / 2 && (shrink(true, 2, false) || RemoveOne(sources))) return true;
  return shrink(false, 2, false) || shrink(false, 2, true) || shrink(false, bytes_, true) ||
         RemoveOne(sources);
}

// Unless `at_any_cost`, a quarter stays, so that the window never shrinks to a moment.
bool DiskLimit::Shrink(Files& files, bool at_any_cost) {
  Part& oldest = files.parts.front();
  const int64_t most = at_any_cost ? files.size : files.size - files.size / 4;
  if (files.parts.size() > 1 && oldest.size <= most && StartsWithCheckpoint(files.parts[1].path)) {
    std::error_code error;
    fs::remove(oldest.path, error);
    if (error) return false;
    files.size -= oldest.size;
    files.parts.erase(files.parts.begin());
    return true;
  }
  if (files.parts.size() == 1 && files.may_grow_unseen) return false;
  const Result<MappedFile> file = MappedFile::Open(oldest.path);
  if (!file.ok()) return false;
  const size_t start = CheckpointNear(file->bytes(), file->bytes().size() / 2);
  const auto dropped = static_cast<int64_t>(start);
  if (start == 0 || dropped > most || !Replace(oldest.path, file->bytes().substr(start))) {
    return false;
  }
  oldest.size -= dropped;
  files.size -= dropped;
  return true;
}

// The first processes to end hold the first failure, and the last ones the last.
bool DiskLimit::RemoveOne(std::vector<Files>& sources) {
  std::vector<Files*> ended;
  for (Files& files : sources) {
    if (files.has_ended && !files.is_supervisors) ended.push_back(&files);
  }
  if (ended.size() < 3) return false;
  std::ranges::sort(ended, {}, &Files::last_write);
  const Files* middle = ended[ended.size() / 2];
  for (const Part& part : middle->parts) {
    std::error_code ignored;
    fs::remove(part.path, ignored);
  }
  sources.erase(sources.begin() + (middle - sources.data()));
  ++removed_;
  return true;
}

}  // namespace gpurewind::schema
