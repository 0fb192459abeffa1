#include "recorder/supervisor/watch/cgroup_strangers.h"

#include <unistd.h>

#include <fstream>
#include <set>

#include "base/lists/host_evidence.h"
#include "recorder/supervisor/watch/process_usage.h"
#include "recorder/supervisor/watch/watch_options.h"

namespace gpurewind::recorder {
namespace {

namespace fs = std::filesystem;

// A kill is counted before its victim has gone, and may be noticed after.
constexpr Time kAroundKill = 5 * kSecond;
constexpr int kMaxCgroups = 64;
constexpr int kPausePerWalkTime = 200;

// With those of the cgroups below it.
std::set<pid_t> ProcessesIn(const fs::path& cgroup) {
  std::set<pid_t> pids;
  std::vector<fs::path> folders = {cgroup};
  for (size_t next = 0; next < std::min<size_t>(folders.size(), kMaxCgroups); ++next) {
    std::ifstream list(folders[next] / "cgroup.procs");
    for (pid_t pid = 0; list >> pid;) pids.insert(pid);
    std::error_code error;
    for (fs::directory_iterator entry(folders[next], error), end; !error && entry != end;
         entry.increment(error)) {
      if (std::error_code ignored; entry->is_directory(ignored)) folders.push_back(entry->path());
    }
  }
  return pids;
}

}  // namespace

void CgroupStrangers::Look(const fs::path& cgroup, bool has_new_kill, EvidenceLog& log) {
  const Time now = schema::Now();
  if (has_new_kill) last_kill_ = now;
  const bool is_near_kill = last_kill_ != 0 && now - last_kill_ < kAroundKill;
  if (!is_near_kill && now < next_look_) return;
  const Time cpu_before = schema::ReadClock(CLOCK_THREAD_CPUTIME_ID);

  const std::set<pid_t> listed = ProcessesIn(cgroup);
  for (const pid_t pid : listed) {
    const auto [member, is_new] = members_.try_emplace(pid);
    if (is_new)
      member->second = {pid != getpid() && !IsBelow(pid, getpid()), IsBelow(getpid(), pid)};
  }
  int64_t strangers = 0;
  for (auto& [pid, member] : members_) {
    if (!member.is_stranger) continue;
    strangers += member.is_ancestor ? 0 : 1;
    const std::optional<ProcessStatus> status = StatusOf(pid);
    const int64_t resident = status && listed.contains(pid) ? status->resident : 0;
    // A process has no memory from the moment at which it begins to exit.
    if (resident == 0 && member.resident > 0) endings_.push_back({now, pid, member.resident});
    member.resident = resident;
  }
  std::erase_if(members_, [&](const auto& member) { return !listed.contains(member.first); });

  if (has_new_kill && strangers > 0) log.Observe(now, host::kCgroupShared, 0, strangers);
  std::erase_if(endings_, [&](const Ending& ending) { return now - ending.time > kAroundKill; });
  for (; is_near_kill && !endings_.empty(); endings_.pop_front()) {
    const Ending& ending = endings_.front();
    log.Observe(ending.time, host::kStrangerEnded, ending.pid, ending.resident);
  }
  next_look_ = now + kPausePerWalkTime * (schema::ReadClock(CLOCK_THREAD_CPUTIME_ID) - cpu_before);
}

}  // namespace gpurewind::recorder
