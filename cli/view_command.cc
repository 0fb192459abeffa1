#include "cli/view_command.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>

#include "cli/output.h"

namespace gpurewind {

int RunView(const ViewOptions& options) {
  const std::string viewer =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("gpurewind-view");
  std::vector<std::string> words = {viewer};
  if (options.screenshot) words.insert(words.end(), {"--screenshot", *options.screenshot});
  if (options.size) words.insert(words.end(), {"--size", *options.size});
  if (options.scale) words.insert(words.end(), {"--scale", *options.scale});
  words.emplace_back("--");
  words.insert(words.end(), options.traces.begin(), options.traces.end());

  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  execv(viewer.c_str(), argv.data());
  const std::string reason = std::strerror(errno);
  return Fail(Status::Error("cannot run the viewer, " + viewer + ": " + reason));
}

}  // namespace gpurewind
