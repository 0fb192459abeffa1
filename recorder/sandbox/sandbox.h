// Keeps a job that computes nothing from doing harm, with bubblewrap. Every mount is read-only
// unless a throwaway overlay covers it, the network is loopback alone, and /dev holds no GPU.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"

namespace gpurewind::recorder {

struct Permissions {
  bool writes = false;
  bool network = false;
};

class Sandbox {
 public:
  // Where this machine allows none, it fails unless everything is permitted.
  static Result<Sandbox> Prepare(Permissions permissions);

  // The words to put before a command. What it writes in SeenAs(kept) stays in `kept`.
  std::vector<std::string> Prefix(const std::filesystem::path& kept) const;
  std::filesystem::path SeenAs(const std::filesystem::path& kept) const;
  // A tmpfs, as the job sees it.
  std::filesystem::path RingParent() const;

  // What the job has written and will be thrown away lies in host memory.
  int64_t BytesWritten(pid_t inside) const;

 private:
  Permissions permissions_;
  std::vector<std::string> words_;  // empty if there is no sandbox
};

// The program in `command` that would start the job elsewhere, out of a sandbox's reach.
std::optional<std::string> LauncherThatLeaves(const std::vector<std::string>& command);

}  // namespace gpurewind::recorder
