#include "schema/chunks/whole_output.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "base/draft_folder.h"
#include "schema/chunks/trace_folder.h"

namespace gpurewind::schema {
namespace {

namespace fs = std::filesystem;

// Keeps Ctrl-C from parting the steps that put an output in its place.
class SignalsHeld {
 public:
  SignalsHeld() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before_);
  }
  ~SignalsHeld() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }
  SignalsHeld(const SignalsHeld&) = delete;
  SignalsHeld& operator=(const SignalsHeld&) = delete;

 private:
  sigset_t before_{};
};

bool IsInProc(const fs::path& path) {
  struct statfs system{};
  return statfs(path.parent_path().c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

// Also a link to nothing. A link in /proc, where /dev/stdout leads, stands for an open file.
fs::path FollowLinks(const fs::path& path) {
  constexpr int kMaxLinks = 40;
  std::error_code error;
  fs::path place = fs::absolute(path, error);
  for (int links = 0; links < kMaxLinks && fs::is_symlink(place, error) && !IsInProc(place);
       ++links) {
    place = place.parent_path() / fs::read_symlink(place, error);
  }
  return place;
}

// The user knows nothing of the draft folder.
Status Naming(const fs::path& path, const fs::path& drafts, const Status& status) {
  const std::string& message = status.message();
  const size_t cause = message.find(": cannot ", drafts.native().size());
  if (!message.starts_with(drafts.native()) || cause == std::string::npos) return status;
  return Status::Error(path.string() + message.substr(cause));
}

// Without this a power cut can keep the rename, and lose the bytes. NFS tells of a full disk here.
Status Sync(const fs::path& path) {
  ASSIGN_OR_RETURN(const File file, File::Open(path, O_RDONLY));
  return fsync(file.descriptor()) == 0 || errno == EINVAL ? Status() : SystemError(path, "write");
}

// For a file that is itself mounted, or whose folder is not ours to write.
Status CopyOver(const fs::path& draft, const fs::path& place) {
  ASSIGN_OR_RETURN(const MappedFile bytes, MappedFile::Open(draft));
  ASSIGN_OR_RETURN(File file, File::Open(place, O_WRONLY));
  const auto size = static_cast<off_t>(bytes.bytes().size());
  if (fallocate(file.descriptor(), FALLOC_FL_KEEP_SIZE, 0, size) != 0 && errno == ENOSPC) {
    return SystemError(place, "write");
  }
  fchmod(file.descriptor(), 0600);
  RETURN_IF_ERROR(file.Write(bytes.bytes()));
  return ftruncate(file.descriptor(), size) == 0 ? Status() : SystemError(place, "write");
}

Status FillAndRename(const fs::path& draft, const fs::path& place,
                     const std::function<Status(File&)>& fill) {
  ASSIGN_OR_RETURN(File file, File::Open(draft, O_WRONLY | O_CREAT | O_EXCL));
  RETURN_IF_ERROR(fill(file));
  RETURN_IF_ERROR(Sync(draft));
  const SignalsHeld held;
  if (rename(draft.c_str(), place.c_str()) == 0) return {};
  const Status failure = SystemError(draft, "write");
  return access(place.c_str(), W_OK) == 0 ? CopyOver(draft, place) : failure;
}

// Not a mount point, nor the folder that the user's shell is in.
bool CanBeRenamed(const fs::path& folder) {
  struct stat own{};
  struct stat parent{};
  std::error_code ignored;
  return stat(folder.c_str(), &own) != 0 ||
         (stat(folder.parent_path().c_str(), &parent) == 0 && own.st_dev == parent.st_dev &&
          access(folder.parent_path().c_str(), W_OK) == 0 && !fs::equivalent(folder, ".", ignored));
}

bool Exchange(const fs::path& one, const fs::path& other) {
  constexpr unsigned kRenameExchange = 2;  // glibc 2.17 has neither this nor the function
  constexpr int64_t kRenameAt2 = 316;
  return syscall(kRenameAt2, AT_FDCWD, one.c_str(), AT_FDCWD, other.c_str(), kRenameExchange) == 0;
}

// For a folder that must stay where it is, and for file systems that cannot exchange two names.
Status MoveFilesIn(const fs::path& draft, const fs::path& folder) {
  ASSIGN_OR_RETURN(const std::vector<fs::path> files, schema::ListFiles(draft, ""));
  RETURN_IF_ERROR(schema::EmptyTraceFolder(folder));
  for (const fs::path& file : files) {
    const fs::path place = folder / file.filename();
    if (rename(file.c_str(), place.c_str()) == 0) continue;
    RETURN_IF_ERROR(File::Open(place, O_WRONLY | O_CREAT | O_EXCL).status());
    RETURN_IF_ERROR(CopyOver(file, place));
  }
  return {};
}

}  // namespace

Status CheckOutsideRecordings(const fs::path& path) {
  const fs::path place = FollowLinks(path);
  std::error_code ignored;
  if ((fs::is_regular_file(place, ignored) || schema::HasNameOfTraceFile(place)) &&
      schema::HoldsRecording(place.parent_path())) {
    return Status::Error(path.string() + ": will not overwrite a file in a trace's folder");
  }
  return {};
}

Status WriteWholeFile(const fs::path& path, const std::function<Status(File&)>& fill) {
  RETURN_IF_ERROR(CheckOutsideRecordings(path));
  const fs::path place = FollowLinks(path);
  std::error_code ignored;
  const fs::file_status old = fs::symlink_status(place, ignored);
  if (fs::exists(old) && !fs::is_regular_file(old)) {
    ASSIGN_OR_RETURN(File file, File::Open(path, O_WRONLY | O_APPEND));
    return fill(file);
  }
  if (fs::exists(old) && access(place.c_str(), W_OK) != 0) return SystemError(path, "write");
  const bool is_beside = access(place.parent_path().c_str(), W_OK) == 0;
  if (!is_beside && !fs::exists(old)) return SystemError(path, "create");

  const fs::path parent = is_beside ? place.parent_path() : fs::temp_directory_path(ignored);
  const Result<DraftFolder> drafts = DraftFolder::In(parent);
  if (!drafts.ok()) return Naming(path, parent, drafts.status());
  return Naming(path, drafts->path(), FillAndRename(drafts->path() / "draft", place, fill));
}

Status WriteWholeTraceFolder(const fs::path& path, bool replace,
                             const std::function<Status(const fs::path&)>& fill) {
  std::error_code ignored;
  const auto may_write = [&] {
    return fs::exists(path, ignored) ? schema::MayBeginTrace(path, replace) : Status();
  };
  RETURN_IF_ERROR(may_write());
  fs::path place =
      fs::weakly_canonical(FollowLinks(path.has_filename() ? path : path.parent_path()), ignored);
  if (!place.has_filename()) place = place.parent_path();
  if (fs::exists(place, ignored) && access(place.c_str(), W_OK) != 0) {
    return SystemError(path, "write");
  }
  fs::create_directories(place.parent_path(), ignored);

  const bool is_beside = CanBeRenamed(place);
  const fs::path parent = is_beside ? place.parent_path() : place;
  const Result<DraftFolder> drafts = DraftFolder::In(parent);
  if (!drafts.ok()) return Naming(path, parent, drafts.status());
  const auto write = [&](const fs::path& draft) -> Status {
    RETURN_IF_ERROR(schema::MakePrivateFolder(draft));
    RETURN_IF_ERROR(fill(draft));
    ASSIGN_OR_RETURN(const std::vector<fs::path> files, schema::ListFiles(draft, ""));
    for (const fs::path& file : files) RETURN_IF_ERROR(Sync(file));
    // A recording may have begun there meanwhile.
    RETURN_IF_ERROR(may_write());
    const SignalsHeld held;
    if (is_beside && rename(draft.c_str(), place.c_str()) == 0) return {};
    if (!fs::is_directory(place, ignored)) return SystemError(path, "create");
    return is_beside && Exchange(draft, place) ? Status() : MoveFilesIn(draft, place);
  };
  return Naming(path, drafts->path(), write(drafts->path() / "draft"));
}

}  // namespace gpurewind::schema
