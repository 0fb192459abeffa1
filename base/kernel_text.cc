#include "base/kernel_text.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"

namespace gpurewind {

std::string ReadKernelFile(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return std::move(text).str();
}

}  // namespace gpurewind
