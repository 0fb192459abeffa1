// The mounts that a process sees.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace gpurewind {

struct Mount {
  std::filesystem::path root;  // the part of its file system that it shows
  std::filesystem::path point;
  std::string type;
  std::string options;  // the file system's own
  bool is_read_only = false;
};

// From the text of a `mountinfo` file. A later one may hide an earlier one.
std::vector<Mount> ParseMounts(std::string_view mountinfo);

}  // namespace gpurewind
