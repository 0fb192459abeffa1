#include "recorder/sandbox/sandbox.h"

#include <fmt/format.h>
#include <sys/statvfs.h>

#include "recorder/sandbox/file_view.h"

namespace gpurewind::recorder {
namespace {

namespace fs = std::filesystem;

constexpr char kKeptFolder[] = "/dev/gpurewind/run";
constexpr char kRingParent[] = "/dev/gpurewind";

// Libraries that would wait for a network, or send made-up losses over it.
constexpr std::pair<const char*, const char*> kOfflineVariables[] = {
    {"HF_HUB_OFFLINE", "1"},       {"HF_DATASETS_OFFLINE", "1"}, {"HF_HUB_DISABLE_TELEMETRY", "1"},
    {"WANDB_MODE", "disabled"},    {"COMET_MODE", "offline"},    {"NEPTUNE_MODE", "debug"},
    {"CLEARML_OFFLINE_MODE", "1"}, {"GLOO_SOCKET_IFNAME", "lo"}, {"NCCL_SOCKET_IFNAME", "lo"}};

// Root keeps only its right to read other users' files, as it could undo the mounts.
CommandLine Namespaces(const fs::path& bwrap, bool has_own_users, Permissions permissions) {
  CommandLine words = {
      bwrap, "--die-with-parent", "--new-session", "--unshare-pid", "--unshare-ipc", "--cap-drop",
      "ALL"};
  if (has_own_users) {
    words.emplace_back("--unshare-user");
  } else {
    Append(words, {"--cap-add", "CAP_DAC_OVERRIDE"});
  }
  // torchrun's ranks meet at this machine's name.
  if (!permissions.network) {
    Append(words, {"--unshare-net", "--unshare-uts", "--hostname", "localhost"});
  }
  return words;
}

// Ubuntu lets only its own bwrap make namespaces, and a container's root can only as a user does.
Result<CommandLine> FindNamespaces(Permissions permissions) {
  std::string refusal = "bubblewrap is not installed";
  for (const fs::path& bwrap : {FindHelper("bwrap"), fs::path("/usr/bin/bwrap")}) {
    if (access(bwrap.c_str(), X_OK) != 0) continue;
    for (const bool has_own_users : {false, true}) {
      if (!has_own_users && geteuid() != 0) continue;
      const CommandLine words = Namespaces(bwrap, has_own_users, permissions);
      refusal = RefusalsOf(words, {{"--dev", "/dev", "--proc", "/proc"}}).front();
      if (refusal.empty()) return words;
    }
  }
  return Status::Error(refusal);
}

}  // namespace

Result<Sandbox> Sandbox::Prepare(Permissions permissions) {
  Sandbox sandbox;
  sandbox.permissions_ = permissions;
  const Result<CommandLine> namespaces = FindNamespaces(permissions);
  if (!namespaces.ok() && permissions.writes && permissions.network) return sandbox;
  if (!namespaces.ok()) {
    return Status::Error(fmt::format(
        "the job was not started, as there is no sandbox for it here ({}). It would compute "
        "nothing, so whatever it saved or uploaded would be garbage; if it does neither, add "
        "--allow-writes and --allow-network",
        namespaces.status().message()));
  }
  CommandLine& words = sandbox.words_ = *namespaces;
  Append(words, FileView(*namespaces, permissions));
  if (permissions.network) return sandbox;
  for (const auto& [name, value] : kOfflineVariables) Append(words, {"--setenv", name, value});
  return sandbox;
}

std::vector<std::string> Sandbox::Prefix(const fs::path& kept) const {
  CommandLine words = words_;
  if (!words.empty())
    Append(words, {"--bind", kept, kKeptFolder, "--chdir", fs::current_path(), "--"});
  return words;
}

fs::path Sandbox::SeenAs(const fs::path& kept) const { return words_.empty() ? kept : kKeptFolder; }

fs::path Sandbox::RingParent() const { return words_.empty() ? "/dev/shm" : kRingParent; }

// All overlays share one tmpfs.
int64_t Sandbox::BytesWritten(pid_t inside) const {
  struct statvfs usage{};
  if (permissions_.writes ||
      statvfs(fmt::format("/proc/{}/root/tmp", inside).c_str(), &usage) != 0) {
    return 0;
  }
  return static_cast<int64_t>((usage.f_blocks - usage.f_bfree) * usage.f_frsize);
}

}  // namespace gpurewind::recorder
