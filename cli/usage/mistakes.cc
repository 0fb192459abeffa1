#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "base/text.h"
#include "cli/usage/usage.h"
#include "replay/allocators/options.h"

namespace gpurewind::cli {
namespace {

const CommandUsage* FindCommand(const Usage& usage, std::string_view name) {
  const auto found = std::ranges::find(usage, name, &CommandUsage::name);
  return found == usage.end() ? nullptr : &*found;
}

const FlagUsage* FindFlag(const CommandUsage& command, std::string_view name) {
  for (const FlagUsage& flag : command.flags) {
    if (std::ranges::find(flag.names, name) != flag.names.end()) return &flag;
  }
  return nullptr;
}

std::string UnknownCommand(const Usage& usage, std::string_view typed) {
  std::vector<std::string_view> names;
  for (const CommandUsage& command : usage) names.push_back(command.name);
  names.insert(names.end(), {"--help", "--version"});
  return fmt::format("unknown command '{}'{}", typed, replay::SuggestOneOf(typed, names));
}

std::string UnknownFlag(const CommandUsage& command, std::string_view typed) {
  std::vector<std::string_view> names;
  for (const FlagUsage& flag : command.flags) {
    if (!flag.names.empty()) names.push_back(flag.names.back());
  }
  return fmt::format("{} has no flag {}{}", command.name, typed,
                     replay::SuggestOneOf(typed, names));
}

}  // namespace

void JoinSizes(const Usage& usage, std::vector<std::string>& words) {
  const CommandUsage* command = words.empty() ? nullptr : FindCommand(usage, words.front());
  for (size_t i = 2; command != nullptr && i < words.size(); ++i) {
    // The number may be attached to its flag, and may be the last of a list.
    const std::string& value = words[i - 1];
    const size_t equals = value.find('=');
    const FlagUsage* flag =
        FindFlag(*command, equals != std::string::npos ? value.substr(0, equals) : words[i - 2]);
    const std::string& unit = words[i];
    if (flag == nullptr || !flag->value.starts_with("SIZE") || unit.empty() ||
        std::isalpha(static_cast<unsigned char>(unit.front())) == 0 ||
        !ParseBytes(value.substr(value.find_last_of("=,") + 1) + ' ' + unit)) {
      continue;
    }
    words[i - 1] += ' ' + unit;
    words.erase(words.begin() + static_cast<ptrdiff_t>(i));
  }
}

std::string NameMistake(const Usage& usage, std::string_view command_name, std::string_view extra) {
  const CommandUsage* command = FindCommand(usage, command_name);
  if (command == nullptr) return UnknownCommand(usage, command_name);
  if (extra.size() > 1 && extra.starts_with('-')) {
    return UnknownFlag(*command, extra.substr(0, extra.find('=')));
  }
  if (extra.empty() || command->name != "record") return "";
  return fmt::format("put -- before the job's command: gpurewind record -- {} ...", extra);
}

}  // namespace gpurewind::cli
