#pragma once

#include <filesystem>
#include <span>
#include <string_view>
#include <utility>

#include "base/status.h"

namespace gpurewind {

// "PATH: cannot ACTION: what errno says".
Status SystemError(const std::filesystem::path& path, std::string_view action);

// An open file that closes itself, and names itself in errors.
class File {
 public:
  // `flags` are open(2)'s. A new file is private to its owner.
  static Result<File> Open(const std::filesystem::path& path, int flags);

  File(File&& other) noexcept
      : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&& other) noexcept;
  ~File();

  Status Write(std::string_view bytes);
  // Takes the exclusive lock, until this object goes, unless someone holds any lock on the file.
  bool TryLock();
  // The same, but waits for its turn.
  void Lock();

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }

 private:
  File(std::filesystem::path path, int descriptor)
      : path_(std::move(path)), descriptor_(descriptor) {}

  std::filesystem::path path_;
  int descriptor_;
};

// A whole regular file in memory, shared with whoever else has it mapped.
class MappedFile {
 public:
  enum class Access { kRead, kReadWrite };
  static Result<MappedFile> Open(const std::filesystem::path& path, Access access = Access::kRead);

  MappedFile(MappedFile&& other) noexcept : memory_(std::exchange(other.memory_, {})) {}
  MappedFile& operator=(MappedFile&& other) noexcept;
  ~MappedFile();

  std::string_view bytes() const { return {memory_.data(), memory_.size()}; }
  // Takes the pages out of this process's memory. The bytes stay readable.
  void Release() const;

  // The file must be long enough to hold one.
  template <typename Header>
  Header& As() const {
    return *reinterpret_cast<Header*>(memory_.data());
  }

 private:
  explicit MappedFile(std::span<char> memory) : memory_(memory) {}

  std::span<char> memory_;
};

}  // namespace gpurewind
