// The files that a sandboxed job sees, as bwrap's options.
#pragma once

#include "recorder/sandbox/sandbox.h"
#include "recorder/supervisor/watch/helper_commands.h"

namespace gpurewind::recorder {

inline void Append(CommandLine& words, const CommandLine& more) {
  words.insert(words.end(), more.begin(), more.end());
}

// Tries `bwrap` with each list of options, and gives its complaint, or nothing if it works.
std::vector<std::string> RefusalsOf(const CommandLine& bwrap,
                                    const std::vector<CommandLine>& tries);

CommandLine FileView(const CommandLine& bwrap, Permissions permissions);

}  // namespace gpurewind::recorder
