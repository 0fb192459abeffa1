#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/usage/usage.h"

namespace gpurewind::cli {
namespace {

// Drops what any of the shells would have to have escaped within a description.
std::string Plain(std::string text) {
  std::erase_if(text, [](char letter) {
    return std::string_view("'\\[]:\n").find(letter) != std::string_view::npos;
  });
  return text;
}

std::string BashCase(const CommandUsage& command) {
  std::vector<std::string> names;
  std::string choices;
  for (const FlagUsage& flag : command.flags) {
    names.insert(names.end(), flag.names.begin(), flag.names.end());
    if (flag.choices.empty()) continue;
    choices += fmt::format("      [[ $previous == {} ]] && words='{}'\n",
                           flag.names.empty() ? command.name : flag.names.back(),
                           fmt::join(flag.choices, " "));
  }
  return fmt::format("    {})\n{}      [[ $current == -* ]] && words='{}'\n      ;;\n",
                     command.name, choices, fmt::join(names, " "));
}

std::string Bash(const Usage& usage) {
  std::string names;
  std::string cases;
  for (const CommandUsage& command : usage) {
    names += command.name + ' ';
    cases += BashCase(command);
  }
  return fmt::format(R"sh(_gpurewind() {{
  local current=${{COMP_WORDS[COMP_CWORD]}} previous=${{COMP_WORDS[COMP_CWORD - 1]}} words= word
  COMPREPLY=()
  if [[ $previous == -- ]]; then
    mapfile -t COMPREPLY < <(compgen -c -- "$current")
    return
  fi
  # What follows -- belongs to the job.
  for word in "${{COMP_WORDS[@]:0:COMP_CWORD}}"; do [[ $word == -- ]] && return; done
  case ${{COMP_WORDS[1]}} in
{}  esac
  ((COMP_CWORD == 1)) && words='{}--help --version'
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}}
complete -o default -F _gpurewind gpurewind
)sh",
                     cases, names);
}

std::string ZshSpecifications(const FlagUsage& flag) {
  const std::string action =
      flag.choices.empty() ? "_files" : fmt::format("({})", fmt::join(flag.choices, " "));
  if (flag.names.empty()) return fmt::format(" \\\n      '*:argument:{}'", action);
  std::string text;
  for (const std::string& name : flag.names) {
    text += fmt::format(" \\\n      '*{}[{}]{}'", name, Plain(flag.help),
                        flag.value.empty() ? "" : ":value:" + action);
  }
  return text;
}

std::string Zsh(const Usage& usage) {
  std::string commands;
  std::string cases;
  for (const CommandUsage& command : usage) {
    commands += fmt::format("    '{}:{}'\n", command.name, Plain(command.help));
    cases += fmt::format("    {}) _arguments", command.name);
    for (const FlagUsage& flag : command.flags) cases += ZshSpecifications(flag);
    cases += " ;;\n";
  }
  return fmt::format(R"sh(#compdef gpurewind
_gpurewind() {{
  local dashes=${{words[(i)--]}} commands=(
{}  )
  if ((CURRENT == 2)); then
    _describe command commands
    return
  fi
  if ((dashes < CURRENT)); then
    shift $dashes words
    ((CURRENT -= dashes))
    _normal
    return
  fi
  shift words
  ((CURRENT--))
  case $words[1] in
{}  esac
}}
if [[ $funcstack[1] == _gpurewind ]]; then _gpurewind "$@"; else compdef _gpurewind gpurewind; fi
)sh",
                     commands, cases);
}

std::string Fish(const Usage& usage) {
  std::string script;
  for (const CommandUsage& command : usage) {
    script += fmt::format("complete -c gpurewind -n __fish_use_subcommand -f -a {} -d '{}'\n",
                          command.name, Plain(command.help));
    for (const FlagUsage& flag : command.flags) {
      if (flag.names.empty() && flag.choices.empty()) continue;
      script +=
          fmt::format("complete -c gpurewind -n '__fish_seen_subcommand_from {}'", command.name);
      for (const std::string& name : flag.names) {
        script += name.starts_with("--") ? " -l " + name.substr(2) : " -s " + name.substr(1);
      }
      if (!flag.value.empty()) script += " -r";
      if (!flag.choices.empty()) script += fmt::format(" -f -a '{}'", fmt::join(flag.choices, " "));
      script += fmt::format(" -d '{}'\n", Plain(flag.help));
    }
  }
  return script;
}

}  // namespace

std::string CompletionScript(const Usage& usage, std::string_view shell) {
  if (shell == "zsh") return Zsh(usage);
  return shell == "fish" ? Fish(usage) : Bash(usage);
}

}  // namespace gpurewind::cli
