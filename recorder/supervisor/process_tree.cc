#include "recorder/supervisor/process_tree.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>

#include "recorder/supervisor/job_environment.h"
#include "recorder/supervisor/launch.h"
#include "recorder/supervisor/proc_files.h"
#include "recorder/supervisor/watch/helper_commands.h"
#include "recorder/supervisor/watch/process_usage.h"
#include "schema/launch_facts.h"
#include "schema/ring_layout.h"

namespace gpurewind {
namespace {

namespace fs = std::filesystem;

constexpr Time kListedAfter = 10'000'000'000;
constexpr Time kListedOnFailureAfter = 200'000'000;
constexpr Time kLongestNoticeDelay = 500'000'000;

using Children = std::multimap<pid_t, pid_t>;

// For kernels whose /proc does not list a thread's children.
Children ReadAllParents() {
  Children children;
  std::error_code error;
  for (fs::directory_iterator entry("/proc", error), end; !error && entry != end;
       entry.increment(error)) {
    const auto pid = static_cast<pid_t>(std::strtol(entry->path().filename().c_str(), nullptr, 10));
    if (const auto status = pid > 0 ? StatusOf(pid) : std::nullopt) {
      children.emplace(status->parent, pid);
    }
  }
  return children;
}

void ReadChildren(pid_t parent, Children& children) {
  std::error_code error;
  for (fs::directory_iterator task(fmt::format("/proc/{}/task", parent), error), end;
       !error && task != end; task.increment(error)) {
    std::ifstream list(task->path() / "children");
    for (pid_t child = 0; list >> child;) children.emplace(parent, child);
  }
}

// Each descendant's parent, by pid.
std::map<pid_t, pid_t> FindDescendants() {
  static const bool kListsChildren =
      access(fmt::format("/proc/self/task/{}/children", getpid()).c_str(), R_OK) == 0;
  Children children = kListsChildren ? Children() : ReadAllParents();
  std::map<pid_t, pid_t> parents;
  for (std::vector<pid_t> waiting = {getpid()}; !waiting.empty();) {
    const pid_t parent = waiting.back();
    waiting.pop_back();
    if (kListsChildren) ReadChildren(parent, children);
    for (auto [child, end] = children.equal_range(parent); child != end; ++child) {
      if (parents.emplace(child->second, parent).second) waiting.push_back(child->second);
    }
  }
  return parents;
}

// The environment is asked first, because a large process has a long list of mappings.
bool UsesCudaUnhooked(pid_t pid) {
  const std::string environment = '\0' + ReadProcFile(pid, "environ") + '\0';
  const size_t start = environment.find(std::string_view("\0LD_PRELOAD=", 12));
  if (start != std::string::npos &&
      environment.find(kPreloadName, start) < environment.find('\0', start + 1)) {
    return false;
  }
  const std::string mappings = ReadProcFile(pid, "maps");
  // The stack comes last, so without it the process ended while the list was being read.
  return mappings.find("[stack]") != std::string::npos &&
         mappings.find("/libcuda.so") != std::string::npos &&
         mappings.find(kPreloadName) == std::string::npos;
}

}  // namespace

void ProcessTree::AddJob(pid_t pid, Time start, const std::vector<std::string>& command) {
  const std::string text = fmt::format("{}", fmt::join(command, " "));
  writer_.Write(schema::kDefinitionRing,
                schema::ProcessStart(start, pid, getpid(), -1, writer_.Text(text), true));
  entries_[pid] = {.first_seen = start, .is_listed = true};
}

void ProcessTree::Note(const ProcessNotice& notice) {
  if (notice.kind == ProcessNotice::Kind::kRecording) {
    // It has written its own start; ours adds an earlier time, if we saw it earlier.
    Entry& entry = entries_[notice.pid];
    if (entry.has_ended) entry = {};
    if (!entry.is_listed && entry.first_seen != 0) List(notice.pid, entry);
    entry.is_listed = true;
    entry.is_accounted_for = true;
    return;
  }
  // A short command that no scan has seen still matters if it was killed outright, or crashed.
  if (notice.signal != 0 && notice.signal != SIGPIPE && notice.signal != SIGTERM &&
      !IsHelper(notice.pid)) {
    entries_.try_emplace(notice.pid, Entry{.first_seen = notice.time});
  }
  const auto found = entries_.find(notice.pid);
  if (found == entries_.end()) return;
  Entry& entry = found->second;
  const bool failed_at_work =
      notice.exit_code > 0 && notice.time - entry.first_seen >= kListedOnFailureAfter;
  if (!entry.is_listed && (notice.signal != 0 || failed_at_work)) List(notice.pid, entry);
  End(notice.pid, entry, notice.time, notice.exit_code, notice.signal);
}

std::map<pid_t, pid_t> ProcessTree::Scan() {
  const Time now = schema::Now();
  std::map<pid_t, pid_t> parents = FindDescendants();
  std::erase_if(
      parents, [&](const auto& child) { return child.first == ignored_ || IsHelper(child.first); });
  for (const auto& [pid, parent] : parents) {
    Entry& entry = entries_[pid];
    entry.missing_since = kNever;
    SayIfUnrecorded(pid, entry);
    if (entry.is_listed || entry.has_ended) continue;
    if (entry.first_seen == 0) {
      entry.first_seen = now;
      entry.parent = parent;
    }
    // Read each time, since the process may be about to exec. A zombie has neither.
    if (std::string command = CommandOf(pid); !command.empty()) {
      entry.command = std::move(command);
      // A worker inherits its parent's rank, and is not a second copy of it.
      const int32_t rank = RankOf(pid);
      entry.rank = rank != RankOf(parent) ? rank : -1;
    }
    if (entry.rank >= 0 || now - entry.first_seen >= kListedAfter) List(pid, entry);
  }
  for (auto item = entries_.begin(); item != entries_.end();) {
    auto& [pid, entry] = *item;
    // The list of children can miss a live one, and a parent's notice may be on its way.
    const bool is_missing =
        !parents.contains(pid) && access(fmt::format("/proc/{}", pid).c_str(), F_OK) != 0;
    if (is_missing) entry.missing_since = std::min(entry.missing_since, now);
    const bool is_gone = is_missing && now - entry.missing_since >= kLongestNoticeDelay;
    if (is_gone) End(pid, entry, entry.missing_since, -1, 0);
    item = is_gone ? entries_.erase(item) : std::next(item);
  }
  return parents;
}

void ProcessTree::Finish() {
  Scan();
  for (auto& [pid, entry] : entries_) {
    if (entry.missing_since != kNever) End(pid, entry, entry.missing_since, -1, 0);
  }
}

void ProcessTree::SayIfUnrecorded(pid_t pid, Entry& entry) {
  if (entry.is_accounted_for || !UsesCudaUnhooked(pid)) return;
  entry.is_accounted_for = true;
  const std::string reason =
      fmt::format("pid {} loaded CUDA, and is not recorded: its LD_PRELOAD was replaced", pid);
  writer_.Write(schema::kDefinitionRing,
                schema::Gap(schema::Now(), kNever, kUnknownSize, writer_.Text(reason),
                            schema::GapKind::MissedCalls));
}

void ProcessTree::List(pid_t pid, Entry& entry) {
  entry.is_listed = true;
  writer_.Write(schema::kDefinitionRing,
                schema::ProcessStart(entry.first_seen, pid, entry.parent, entry.rank,
                                     writer_.Text(entry.command), false));
  if (const int32_t size = entry.rank >= 0 ? FromEnvironment(pid, WorldSizeFrom) : -1; size > 0) {
    writer_.Write(
        schema::kDefinitionRing,
        schema::Observation(entry.first_seen, size, writer_.Text(kWorldSizeSeen), 0, pid));
  }
}

void ProcessTree::End(pid_t pid, Entry& entry, Time time, int32_t exit_code, int32_t signal) {
  if (std::exchange(entry.has_ended, true) || !entry.is_listed) return;
  writer_.Write(schema::kDefinitionRing, schema::ProcessEnd(time, pid, exit_code, signal));
}

}  // namespace gpurewind
