#include "recorder/supervisor/descendants.h"

#include <fmt/format.h>
#include <unistd.h>

#include <fstream>

#include "base/kernel_text.h"
#include "recorder/supervisor/proc_files.h"
#include "recorder/supervisor/watch/process_usage.h"

namespace gpurewind::recorder {
namespace {

namespace fs = std::filesystem;
using Children = std::multimap<pid_t, pid_t>;

// For kernels whose /proc does not list a thread's children.
Children ReadAllParents(const fs::path& proc) {
  Children children;
  for (const pid_t pid : NumbersIn(proc)) {
    if (const auto status = ParseStatus(ReadKernelFile(proc / std::to_string(pid) / "stat"))) {
      children.emplace(status->parent, pid);
    }
  }
  return children;
}

void ReadChildren(const fs::path& proc, pid_t parent, const Parents& known, Children& children) {
  const fs::path tasks = proc / std::to_string(parent) / "task";
  for (const pid_t task : NumbersIn(tasks)) {
    std::ifstream list(tasks / std::to_string(task) / "children");
    for (pid_t child = 0; list >> child;) {
      // gVisor lists the children's threads too.
      if (known.contains(child) ||
          KeyedNumber(ReadKernelFile(proc / std::to_string(child) / "status"), "Tgid") == child) {
        children.emplace(parent, child);
      }
    }
  }
}

}  // namespace

std::vector<pid_t> PidsOf(const Parents& parents) {
  std::vector<pid_t> pids;
  for (const auto& [pid, parent] : parents) pids.push_back(pid);
  return pids;
}

Parents FindDescendants(pid_t root, const std::function<bool(pid_t)>& is_ignored,
                        const Parents& known, const fs::path& proc) {
  const bool lists_children =
      access((proc / fmt::format("{0}/task/{0}/children", root)).c_str(), R_OK) == 0;
  Children children = lists_children ? Children() : ReadAllParents(proc);
  Parents parents;
  for (std::vector<pid_t> waiting = {root}; !waiting.empty();) {
    const pid_t parent = waiting.back();
    waiting.pop_back();
    if (lists_children) ReadChildren(proc, parent, known, children);
    for (auto [child, end] = children.equal_range(parent); child != end; ++child) {
      if (!is_ignored(child->second) && parents.emplace(child->second, parent).second) {
        waiting.push_back(child->second);
      }
    }
  }
  return parents;
}

}  // namespace gpurewind::recorder
