#include "cli/view_command.h"

#include "cli/own_programs.h"

namespace gpurewind {

int RunView(const ViewOptions& options) {
  std::vector<std::string> words;
  for (const std::string& ranks : options.ranks) words.insert(words.end(), {"--rank", ranks});
  if (options.last) words.insert(words.end(), {"--last", *options.last});
  if (options.screenshot) words.insert(words.end(), {"--screenshot", *options.screenshot});
  if (options.size) words.insert(words.end(), {"--size", *options.size});
  if (options.scale) words.insert(words.end(), {"--scale", *options.scale});
  words.emplace_back("--");
  words.insert(words.end(), options.traces.begin(), options.traces.end());
  return BecomeOwnProgram("bin/gpurewind-view", std::move(words));
}

}  // namespace gpurewind
