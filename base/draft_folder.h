// Where an output is made before it takes its place. The folder goes with this object, also when a
// signal ends the process. One that SIGKILL left is removed when the next is made beside it.
#pragma once

#include <filesystem>

#include "base/file.h"

namespace gpurewind {

class DraftFolder {
 public:
  // It is hidden, and private to its owner.
  static Result<DraftFolder> In(const std::filesystem::path& parent);

  DraftFolder(DraftFolder&& other) noexcept
      : lock_(std::move(other.lock_)), slot_(std::exchange(other.slot_, -1)) {}
  DraftFolder& operator=(DraftFolder&&) = delete;
  ~DraftFolder();

  const std::filesystem::path& path() const { return lock_.path(); }

 private:
  DraftFolder(File lock, int slot) : lock_(std::move(lock)), slot_(slot) {}

  File lock_;  // the folder itself, locked while it is in use
  int slot_;   // in the list that the signal handler reads
};

bool IsDraftFolder(const std::filesystem::path& path);

// Removes those of this process. A signal handler may call it.
void RemoveDraftFolders();

}  // namespace gpurewind
