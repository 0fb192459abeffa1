#include "recorder/supervisor/proc_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "base/kernel_text.h"
#include "base/secrets/secrets.h"
#include "recorder/job_contract.h"
#include "recorder/supervisor/launch.h"

namespace gpurewind::recorder {

std::string ReadProcFile(pid_t pid, std::string_view name) {
  return ReadKernelFile(fmt::format("/proc/{}/{}", pid, name));
}

std::vector<int> NumbersIn(const std::filesystem::path& folder) {
  std::vector<int> numbers;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (const auto number = LeadingNumber(entry->path().filename().native())) {
      numbers.push_back(static_cast<int>(*number));
    }
  }
  return numbers;
}

std::string_view VariableIn(const std::string& environment, std::string_view name) {
  for (const std::string_view entry : SplitAt('\0', environment)) {
    if (entry.starts_with(name) && entry.substr(name.size()).starts_with('=')) {
      return entry.substr(name.size() + 1);
    }
  }
  return {};
}

std::filesystem::path OwnExecutable() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored);
}

std::string CommandOf(pid_t pid) {
  constexpr size_t kMaxCommand = 2048;
  // Cut only after masking, as half of a secret would not be recognised.
  std::string command = ReadProcFile(pid, "cmdline").substr(0, 3 * kMaxCommand);
  LearnSecretsOf(pid);
  command.erase(command.find_last_not_of('\0') + 1);
  std::ranges::replace(command, '\0', ' ');
  return MaskSecrets(command).substr(0, kMaxCommand);
}

int32_t RankOf(pid_t pid) { return FromEnvironment(pid, RankFrom<const VariableLookup&>); }

int32_t LocalRankOf(pid_t pid) { return FromEnvironment(pid, LocalRankFrom); }

}  // namespace gpurewind::recorder
