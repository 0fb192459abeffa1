#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace gpurewind::test {

std::filesystem::path SourcePath(std::string_view relative);
std::filesystem::path BuildPath(std::string_view relative);

// Real traces are too large to commit. They are read from $GPUREWIND_TEST_DATA, or from
// shared/data beside the checkout.
std::filesystem::path RealDataPath(std::string_view relative);

#define SKIP_WITHOUT_REAL_DATA()                                     \
  if (!std::filesystem::exists(::gpurewind::test::RealDataPath(""))) \
  GTEST_SKIP() << "no real traces at " << ::gpurewind::test::RealDataPath("")

std::string ReadFile(const std::filesystem::path& path);
void WriteFile(const std::filesystem::path& path, std::string_view content);

// A fresh folder, removed with all it holds.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace gpurewind::test
