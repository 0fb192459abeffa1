// The commands and flags as plain data, read back from their one definition in cli/arguments.cc.
// Completion and the answers to typing mistakes are derived from it, and so never fall behind.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpurewind::cli {

struct FlagUsage {
  std::vector<std::string> names;  // with their dashes; none for a positional argument
  std::string help;
  std::string value;                 // such as SIZE; empty if it takes none
  std::vector<std::string> choices;  // empty if any value will do
};

struct CommandUsage {
  std::string name;
  std::string help;
  std::vector<FlagUsage> flags;
};

using Usage = std::vector<CommandUsage>;

// The end of a command's --help; of the program's own, for an empty name.
std::string Examples(std::string_view command);

// For bash, zsh or fish.
std::string CompletionScript(const Usage& usage, std::string_view shell);

// Makes one word of a size that was typed as two, as in --capacity 8 GiB.
void JoinSizes(const Usage& usage, std::vector<std::string>& words);

// For an unknown command, or the first word that CLI11 had no use for: says so, with the nearest
// name that exists. Empty if CLI11's own message says more.
std::string NameMistake(const Usage& usage, std::string_view command, std::string_view extra);

}  // namespace gpurewind::cli
