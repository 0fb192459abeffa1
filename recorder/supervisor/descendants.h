// Finds the job's processes in /proc.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <map>
#include <vector>

namespace gpurewind::recorder {

// Each process's parent, by pid.
using Parents = std::map<pid_t, pid_t>;

std::vector<pid_t> PidsOf(const Parents& parents);

// Those below `root`, without the ones that `is_ignored` names and their own descendants. `known`
// may hold an earlier answer, which saves reading a file for each.
Parents FindDescendants(pid_t root, const std::function<bool(pid_t)>& is_ignored,
                        const Parents& known = {}, const std::filesystem::path& proc = "/proc");

}  // namespace gpurewind::recorder
