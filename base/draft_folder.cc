#include "base/draft_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <climits>
#include <csignal>
#include <mutex>
#include <random>

namespace gpurewind {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = ".gpurewind-draft-";
// Another machine's lock may not show here, so its folder is left alone for this long.
constexpr std::chrono::hours kMaxUse{24};
constexpr int kEndingSignals[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGPIPE, SIGALRM,
                                  SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ, SIGABRT};

// A handler can take no lock, and allocate nothing.
struct Slot {
  std::atomic<pid_t> owner;  // 0 if free. A forked child must leave its parent's folders alone.
  char path[PATH_MAX];
};
std::array<Slot, 4> slots;
std::mutex slots_mutex;

// Uses only system calls. Another thread may still be adding files, so it goes round again.
void RemoveTree(int parent, const char* name) {
  constexpr int kMaxRounds = 1000;
  if (unlinkat(parent, name, 0) == 0) return;
  for (int round = 0; round < kMaxRounds && unlinkat(parent, name, AT_REMOVEDIR) != 0; ++round) {
    if (errno != ENOTEMPTY && errno != EEXIST) return;
    const int folder = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0) return;
    alignas(dirent64) char entries[4096];
    for (int64_t size; (size = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0;) {
      for (int64_t at = 0; at < size;) {
        const auto* entry = reinterpret_cast<const dirent64*>(entries + at);
        const std::string_view child = entry->d_name;
        if (child != "." && child != "..") RemoveTree(folder, entry->d_name);
        at += entry->d_reclen;
      }
    }
    close(folder);
  }
}

void CleanUpAndEnd(int signal) {
  RemoveDraftFolders();
  std::signal(signal, SIG_DFL);
  raise(signal);
}

// A signal that is ignored or handled does not end the process.
void CatchEndingSignals() {
  for (const int signal : kEndingSignals) {
    struct sigaction action{};
    if (sigaction(signal, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) continue;
    action.sa_handler = CleanUpAndEnd;
    sigfillset(&action.sa_mask);
    sigaction(signal, &action, nullptr);
  }
}

// Gives -1 if there is no room; the folder is then left to the next sweep, as after SIGKILL.
int Register(const fs::path& folder) {
  const std::lock_guard lock(slots_mutex);
  CatchEndingSignals();
  for (Slot& slot : slots) {
    if (slot.owner != 0) continue;
    slot.path[folder.native().copy(slot.path, sizeof slot.path - 1)] = '\0';
    slot.owner = getpid();
    return static_cast<int>(&slot - slots.data());
  }
  return -1;
}

void Unregister(int slot) {
  if (slot >= 0) slots[slot].owner = 0;
}

std::string PrefixOfThisMachine() {
  char host[HOST_NAME_MAX + 1] = {};
  gethostname(host, HOST_NAME_MAX);
  return fmt::format("{}{:08x}-", kPrefix, std::hash<std::string_view>()(host) & 0xFFFF'FFFF);
}

void SweepAbandoned(const fs::path& parent) {
  const std::string own_prefix = PrefixOfThisMachine();
  std::error_code error;
  for (fs::directory_iterator entry(parent, error), end; !error && entry != end;
       entry.increment(error)) {
    if (!IsDraftFolder(entry->path())) continue;
    Result<File> folder = File::Open(entry->path(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    struct stat status{};
    if (!folder.ok() || fstat(folder->descriptor(), &status) != 0 || status.st_uid != geteuid()) {
      continue;
    }
    const bool is_free = folder->TryLock();
    if (!is_free && errno == EWOULDBLOCK) continue;
    const std::chrono::seconds age(std::time(nullptr) - status.st_mtime);
    if (age > kMaxUse || (is_free && entry->path().filename().native().starts_with(own_prefix))) {
      RemoveTree(AT_FDCWD, entry->path().c_str());
    }
  }
}

}  // namespace

Result<DraftFolder> DraftFolder::In(const fs::path& parent) {
  SweepAbandoned(parent);
  std::random_device random;
  // Until it is locked, another command's sweep may take it.
  for (;;) {
    const fs::path path = parent / fmt::format("{}{:08x}", PrefixOfThisMachine(), random());
    const int slot = Register(path);
    const bool is_made = mkdir(path.c_str(), 0700) == 0;
    Result<File> folder =
        is_made ? File::Open(path, O_RDONLY | O_DIRECTORY) : SystemError(parent, "write");
    if (folder.ok()) {
      folder->Lock();
      if (access(path.c_str(), F_OK) == 0) return DraftFolder(std::move(*folder), slot);
    }
    Unregister(slot);
    if (!folder.ok() && (!is_made || access(path.c_str(), F_OK) == 0)) return folder.status();
  }
}

DraftFolder::~DraftFolder() {
  if (lock_.descriptor() >= 0) RemoveTree(AT_FDCWD, path().c_str());
  Unregister(slot_);
}

bool IsDraftFolder(const fs::path& path) { return path.filename().native().starts_with(kPrefix); }

void RemoveDraftFolders() {
  for (const Slot& slot : slots) {
    if (slot.owner == getpid()) RemoveTree(AT_FDCWD, slot.path);
  }
}

}  // namespace gpurewind
