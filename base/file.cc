#include "base/file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/mapping_guard.h"

namespace gpurewind {

Status SystemError(const std::filesystem::path& path, std::string_view action) {
  const char* cause = std::strerror(errno);
  return Status::Error(fmt::format("{}: cannot {}: {}", path.string(), action, cause));
}

Result<File> File::Open(const std::filesystem::path& path, int flags) {
  const int descriptor = open(path.c_str(), flags | O_CLOEXEC, 0600);
  if (descriptor < 0) return SystemError(path, (flags & O_CREAT) != 0 ? "create" : "open");
  return File(path, descriptor);
}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

Status File::Write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) return SystemError(path_, "write");
    bytes.remove_prefix(written);
  }
  return {};
}

bool File::TryLock() { return flock(descriptor_, LOCK_EX | LOCK_NB) == 0; }

void File::Lock() {
  while (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) {
  }
}

Result<MappedFile> MappedFile::Open(const std::filesystem::path& path, Access access) {
  const bool writable = access == Access::kReadWrite;
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  ASSIGN_OR_RETURN(const File file, File::Open(path, (writable ? O_RDWR : O_RDONLY) | O_NONBLOCK));
  struct stat status{};
  if (fstat(file.descriptor(), &status) != 0) return SystemError(path, "read");
  if (!S_ISREG(status.st_mode)) return Status::Error(path.string() + ": not a regular file");
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return MappedFile(std::span<char>());
  void* memory = mmap(nullptr, size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED,
                      file.descriptor(), 0);
  if (memory == MAP_FAILED) return SystemError(path, "read");
  const std::span bytes(static_cast<char*>(memory), size);
  if (!writable) GuardMapping(bytes, path);
  return MappedFile(bytes);
}

MappedFile& MappedFile::operator=(MappedFile&& other) noexcept {
  std::swap(memory_, other.memory_);
  return *this;
}

void MappedFile::Release() const {
  if (!memory_.empty()) madvise(memory_.data(), memory_.size(), MADV_DONTNEED);
}

MappedFile::~MappedFile() {
  if (memory_.empty()) return;
  ReleaseMappingGuard(memory_);
  munmap(memory_.data(), memory_.size());
}

}  // namespace gpurewind
