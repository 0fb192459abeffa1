// Reads a memory cgroup, of version 1 or 2, and the ancestors that limit it. It writes nothing.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace gpurewind {

struct CgroupLevel {
  std::filesystem::path folder;
  std::optional<int64_t> usage;
  std::optional<int64_t> cache;
  std::optional<int64_t> limit;
  std::optional<int64_t> peak;
  std::optional<int64_t> limit_hits;
  std::optional<int64_t> oom_kills;  // for the job's own cgroup only
};

class MemoryCgroup {
 public:
  // From the texts of a process's `cgroup` and `mountinfo` files.
  static Result<MemoryCgroup> Find(std::string_view membership, std::string_view mounts);
  static Result<MemoryCgroup> At(const std::filesystem::path& folder);
  // This process's own, unless `folder` names another.
  static Result<MemoryCgroup> OwnOr(const std::filesystem::path& folder);

  // The job's own first, then each ancestor that has a limit.
  std::vector<CgroupLevel> Read() const;

  const std::filesystem::path& folder() const { return folder_; }
  int version() const { return version_; }

 private:
  MemoryCgroup(std::filesystem::path folder, int version)
      : folder_(std::move(folder)), version_(version) {}

  std::filesystem::path folder_;
  int version_;
};

// The lowest limit on that cgroup or above it; on this process's own, if the path is empty.
std::optional<int64_t> MemoryLimitOf(const std::filesystem::path& cgroup);

// The same for CPU time, in cores. Takes the texts that MemoryCgroup::Find does.
std::optional<int64_t> CpuQuotaOf(std::string_view membership, std::string_view mounts);

// What this process may use of the machine. A Slurm job or a pod gets a small part of a large node.
int64_t UsableMemory();
int64_t UsableCores();

}  // namespace gpurewind
