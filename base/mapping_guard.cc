#include "base/mapping_guard.h"

#include <unistd.h>

#include <csignal>
#include <map>
#include <mutex>

#include "base/draft_folder.h"

namespace gpurewind {
namespace {

struct Mapping {
  const char* begin;
  std::string message;
};

struct Guards {
  std::mutex mutex;
  std::map<const char*, Mapping> by_end;
  struct sigaction earlier_action{};
};

// Never destroyed, as a detached thread may still read a file while the process exits.
Guards& AllGuards() {
  static Guards& guards = *new Guards;
  return guards;
}

// The lock is safe here: its holder reads no mapped file, so it is not the thread that faulted.
void OnBusError(int signal, siginfo_t* info, void* /*context*/) {
  Guards& guards = AllGuards();
  if (info->si_code > 0) {
    const std::lock_guard lock(guards.mutex);
    const auto* address = static_cast<const char*>(info->si_addr);
    const auto found = guards.by_end.upper_bound(address);
    if (found != guards.by_end.end() && found->second.begin <= address) {
      const std::string& message = found->second.message;
      std::ignore = write(STDERR_FILENO, message.data(), message.size());
      RemoveDraftFolders();
      _exit(1);
    }
  }
  sigaction(signal, &guards.earlier_action, nullptr);
  raise(signal);
}

void InstallHandler() {
  struct sigaction& earlier = AllGuards().earlier_action;
  // A job that `record` starts must inherit that the signal is ignored.
  if (sigaction(SIGBUS, nullptr, &earlier) != 0 || earlier.sa_handler == SIG_IGN) return;
  struct sigaction action{};
  action.sa_sigaction = OnBusError;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, nullptr);
}

}  // namespace

Status ChangedWhileRead(const std::filesystem::path& path) {
  return Status::Error(path.string() +
                       ": changed while it was being read; try again once it is written");
}

void GuardMapping(std::span<const char> memory, const std::filesystem::path& path) {
  static std::once_flag installed;
  std::call_once(installed, InstallHandler);
  std::string message = "gpurewind: " + ChangedWhileRead(path).message();
  // A file's name may hold a terminal's escape codes.
  std::erase_if(message, [](unsigned char letter) { return letter < ' '; });
  Guards& guards = AllGuards();
  const std::lock_guard lock(guards.mutex);
  guards.by_end[std::to_address(memory.end())] = {memory.data(), message + '\n'};
}

void ReleaseMappingGuard(std::span<const char> memory) {
  Guards& guards = AllGuards();
  const std::lock_guard lock(guards.mutex);
  guards.by_end.erase(std::to_address(memory.end()));
}

}  // namespace gpurewind
