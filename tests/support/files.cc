#include "tests/support/files.h"

#include <cstdlib>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace gpurewind::test {

namespace fs = std::filesystem;

fs::path SourcePath(std::string_view relative) { return fs::path(SOURCE_DIR) / relative; }

fs::path BuildPath(std::string_view relative) { return fs::path(BUILD_DIR) / relative; }

fs::path RealDataPath(std::string_view relative) {
  const char* folder = std::getenv("GPUREWIND_TEST_DATA");
  return (folder != nullptr ? fs::path(folder) : SourcePath("../shared/data")) / relative;
}

std::string ReadFile(const fs::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path.string());
  std::ostringstream content;
  content << file.rdbuf();
  return content.str();
}

void WriteFile(const fs::path& path, std::string_view content) {
  std::ofstream file(path, std::ios::binary);
  file << content;
  if (!file.flush()) throw std::runtime_error("cannot write " + path.string());
}

ScratchFolder::ScratchFolder() {
  std::string pattern = fs::temp_directory_path() / "gpurewind-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot create " + pattern);
  path_ = pattern;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace gpurewind::test
