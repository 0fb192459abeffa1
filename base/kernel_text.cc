#include "base/kernel_text.h"

#include <fstream>
#include <sstream>

namespace gpurewind {

std::string ReadKernelFile(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return std::move(text).str();
}

}  // namespace gpurewind
