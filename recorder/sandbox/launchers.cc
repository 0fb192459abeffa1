#include <algorithm>
#include <span>

#include "recorder/sandbox/sandbox.h"

namespace gpurewind::recorder {
namespace {

constexpr std::string_view kLeaving[] = {
    "srun",        "sbatch",    "salloc", "qsub",        "bsub",    "ssh",
    "pdsh",        "docker",    "podman", "nerdctl",     "kubectl", "enroot",
    "singularity", "apptainer", "sudo",   "systemd-run", "nsenter"};
// These run a command that is among their arguments.
constexpr std::string_view kWrappers[] = {
    "env", "time", "timeout", "nice",   "nohup", "exec",    "stdbuf",  "sh",   "bash",
    "zsh", "dash", "taskset", "setsid", "xargs", "numactl", "command", "then", "do"};

bool IsAmong(std::span<const std::string_view> programs, std::string_view word) {
  return std::ranges::count(programs, word.substr(word.rfind('/') + 1)) > 0;
}

// An option, a variable or a number, which may stand between a wrapper and its command.
bool IsSetting(std::string_view word) {
  return word.starts_with('-') || word.find('=') != word.npos ||
         word.find_first_of("0123456789") == 0;
}

// What a shell's script has in the place of a program.
std::optional<std::string> LauncherInScript(std::string_view script) {
  bool is_program = true;
  while (!script.empty()) {
    const size_t end = std::min(script.find_first_of(" \t\n;&|()"), script.size());
    const std::string_view word = script.substr(0, end);
    if (is_program && IsAmong(kLeaving, word)) return std::string(word);
    is_program &= word.empty() || IsSetting(word) || IsAmong(kWrappers, word);
    is_program |= end < script.size() && script[end] != ' ' && script[end] != '\t';
    script.remove_prefix(std::min(end + 1, script.size()));
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> LauncherThatLeaves(const std::vector<std::string>& command) {
  for (size_t i = 0; i < command.size(); ++i) {
    const std::string& word = command[i];
    if (!IsSetting(word) && IsAmong(kLeaving, word)) return word;
    if (i > 0 && command[i - 1].starts_with('-') && command[i - 1].ends_with('c')) {
      if (std::optional<std::string> launcher = LauncherInScript(word)) return launcher;
    }
    if (!IsSetting(word) && !IsAmong(kWrappers, word)) break;
  }
  return std::nullopt;
}

}  // namespace gpurewind::recorder
