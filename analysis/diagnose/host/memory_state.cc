#include "analysis/diagnose/host/memory_state.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "analysis/diagnose/host/thresholds.h"
#include "base/lists/host_evidence.h"
#include "base/text.h"

namespace gpurewind::analysis {
namespace {

constexpr size_t kHoldersShown = 4;
constexpr size_t kHoldersInFigures = 64;

Time DyingTime(const HostEvidence& outside, int32_t pid, Time death) {
  const int64_t size = outside.Of(host::kProportionalMemory, "", pid).Highest(0, death).value_or(0);
  return kMaxDying + std::min<int64_t>(size / kBytesFreedInASecond, 600) * kSecond;
}

std::optional<HostMemory::Limit> NearestLimit(const HostEvidence& outside, Time from, Time to) {
  std::optional<HostMemory::Limit> nearest;
  const auto closeness = [](const HostMemory::Limit& limit) {
    return std::pair(limit.was_reached, limit.usage.value_or(0) - limit.limit);
  };
  for (const std::string_view cgroup : outside.SubjectsOf(host::kCgroupLimit)) {
    const std::optional<int64_t> bytes = outside.Of(host::kCgroupLimit, cgroup).At(to);
    if (!bytes) continue;
    HostMemory::Limit limit{cgroup, *bytes,
                            outside.Of(host::kCgroupUsage, cgroup).Highest(from, to),
                            outside.Of(host::kCgroupCache, cgroup).Lowest(from, to)};
    const Levels& peak = outside.Of(host::kCgroupPeak, cgroup);
    if (peak.At(to) > peak.Lowest(from, to)) limit.usage = std::max(limit.usage, peak.At(to));
    // Page cache fills any limit, and is given up before anyone is killed.
    limit.was_reached =
        limit.usage && (*limit.usage - limit.cache.value_or(0)) * 100 >= *bytes * kNearlyAllPercent;
    if (!nearest || closeness(limit) > closeness(*nearest)) nearest = limit;
  }
  return nearest;
}

// Whether strangers in the job's cgroup can account for all of the `kills` counted in that time.
bool MayBeStrangers(const Origin& origin, Time from, Time to, int64_t kills) {
  const HostEvidence& outside = *origin.outside;
  const TraceInfo& trace = outside.job().trace;
  // Where each rank has its own `record`, the other ranks are among the strangers.
  std::set<int32_t> other_sessions;
  for (const Member& member : outside.job().members) {
    const ProcessInfo& process = member.process;
    if (process.session != outside.index() && process.session < trace.sessions.size() &&
        trace.sessions[process.session].host == outside.session().host) {
      other_sessions.insert(process.pid.value_or(0));
    }
  }
  const auto is_then = [&](const Observation* seen) {
    return seen->time >= from && seen->time <= to;
  };
  const int64_t size =
      outside.Of(host::kProportionalMemory, "", origin.pid).Highest(from, to).value_or(0);
  const int64_t rivals =
      std::ranges::count_if(outside.Seen(host::kStrangerEnded), [&](const Observation* seen) {
        return is_then(seen) && seen->value >= size / kMinRivalShare &&
               !other_sessions.contains(seen->pid);
      });
  if (rivals >= kills) return true;
  // A stranger can also come and go between two looks, so it counts that most memory was theirs.
  if (!other_sessions.empty() || std::ranges::none_of(outside.Seen(host::kCgroupShared), is_then)) {
    return false;
  }
  const std::string_view cgroup = FactOf(outside.session().facts, host::kCgroupFact);
  const int64_t usage = outside.Of(host::kCgroupUsage, cgroup).Highest(from, to).value_or(0) -
                        outside.Of(host::kCgroupCache, cgroup).Highest(from, to).value_or(0);
  return HostMemoryAt(outside, origin.time).held < usage / 2;
}

}  // namespace

bool HostMemory::MachineWasFull() const {
  return machine_total && machine_available &&
         *machine_available * 100 < *machine_total * kLittleLeftPercent;
}

HostMemory HostMemoryAt(const HostEvidence& outside, Time death) {
  const std::vector<int32_t> pids = outside.PidsOf(host::kProportionalMemory);
  Time dying = kMaxDying;
  for (const int32_t pid : pids) dying = std::max(dying, DyingTime(outside, pid, death));
  const Time from = death - dying;
  const Time to = Shifted(death, kHostReadingDelay);

  // The sum is followed through its changes, so that a large job costs one pass.
  HostMemory memory{.time = from};
  std::multimap<Time, int64_t> changes;
  for (const int32_t pid : pids) {
    const Levels& levels = outside.Of(host::kProportionalMemory, "", pid);
    int64_t level = levels.At(from).value_or(0);
    memory.held = Shifted(memory.held, level);
    for (const auto& [time, value] : levels.points()) {
      if (time > from && time <= death) changes.emplace(time, value - std::exchange(level, value));
    }
  }
  int64_t sum = memory.held;
  for (const auto& [time, change] : changes) {
    sum = Shifted(sum, change);
    if (sum >= memory.held) std::tie(memory.held, memory.time) = std::pair(sum, time);
  }
  for (const int32_t pid : pids) {
    const int64_t size = outside.Of(host::kProportionalMemory, "", pid).At(memory.time).value_or(0);
    // A process's two sizes are stamped microseconds apart.
    const auto unshared = outside.Of(host::kPrivateMemory, "", pid)
                              .Highest(memory.time, Shifted(memory.time, kSecond / 100));
    if (size > 0) memory.holders.push_back({pid, size, std::min(unshared, std::optional(size))});
  }
  std::ranges::stable_sort(memory.holders, std::greater(), &HostMemory::Holder::proportional);
  memory.limit = NearestLimit(outside, from, to);
  memory.machine_total = outside.Of(host::kHostTotal).At(to);
  memory.machine_available = outside.Of(host::kHostAvailable).Lowest(from, to);
  return memory;
}

OomKill WasOomKilled(const Origin& origin) {
  const HostEvidence& outside = *origin.outside;
  const Levels& kills =
      outside.Of(host::kCgroupOomKills, FactOf(outside.session().facts, host::kCgroupFact));
  if (kills.points().empty()) return OomKill::kUnknown;
  if (origin.signal() != SIGKILL || !origin.member->process.end) return OomKill::kNo;

  // Each counted kill explains one death, the earliest that it can.
  std::multimap<Time, const Member*> deaths;
  for (const Member& member : outside.job().members) {
    const ProcessInfo& process = member.process;
    if (process.session == outside.index() && process.signal == SIGKILL && process.end) {
      deaths.emplace(*process.end, &member);
    }
  }
  std::vector<Time> rises = kills.Rises();
  for (const auto& [death, member] : deaths) {
    const int32_t pid = member->process.pid.value_or(0);
    if (member != origin.member && outside.SenderTo(pid)) continue;
    Time earliest = death - DyingTime(outside, pid, death);
    Time mourned = death;
    for (const auto& [time, size] : outside.Of(host::kProportionalMemory, "", pid).points()) {
      // A kill that it was seen to outlive, with its memory, was not its own.
      if (size > 0 && time <= death) earliest = std::max(earliest, time - kHostReadingDelay);
      // Reading a dying process's memory can block, and the count is read only after that.
      if (time <= Shifted(death, kMaxWaitForDead)) mourned = std::max(mourned, time);
    }
    const auto rise = std::ranges::lower_bound(rises, earliest);
    const Time latest = Shifted(mourned, kMaxCountDelay);
    const int64_t counted = std::ranges::upper_bound(rises, latest) - rise;
    if (member == origin.member) {
      if (counted <= 0) return OomKill::kNo;
      return MayBeStrangers(origin, earliest, latest, counted) ? OomKill::kPerhapsAnothers
                                                               : OomKill::kYes;
    }
    if (counted > 0) rises.erase(rise);
  }
  return OomKill::kNo;
}

void DescribeHostMemory(const HostEvidence& outside, const HostMemory& memory, Verdict& verdict) {
  const std::optional<HostMemory::Limit>& limit = memory.limit;
  if (limit && limit->usage) {
    verdict.evidence.push_back(Observed(fmt::format(
        "the cgroup {} was seen using {} of its limit of {}{}", Printable(limit->cgroup),
        FormatBytes(*limit->usage), FormatBytes(limit->limit),
        limit->cache > 0 ? fmt::format(", {} of it page cache", FormatBytes(*limit->cache)) : "")));
  }
  if (memory.machine_total && memory.machine_available) {
    verdict.evidence.push_back(Observed(fmt::format("the machine had {} available, of {}",
                                                    FormatBytes(*memory.machine_available),
                                                    FormatBytes(*memory.machine_total))));
  }
  int64_t rest = memory.held;
  for (size_t i = 0; i < std::min(memory.holders.size(), kHoldersInFigures); ++i) {
    const HostMemory::Holder& holder = memory.holders[i];
    const std::vector<int32_t> ranks = outside.RanksOf(holder.pid);
    verdict.tables["holders"].push_back(
        {{"pid", holder.pid},
         {"rank", ranks.empty() ? Metric::Value() : OrUnknown(ranks[0])},
         {"proportional", holder.proportional},
         {"private", OrUnknown(holder.unshared)}});
    if (i >= kHoldersShown) continue;
    rest -= holder.proportional;
    verdict.evidence.push_back(Observed(
        fmt::format("{} held {}{}", outside.Label(holder.pid), FormatBytes(holder.proportional),
                    holder.unshared
                        ? fmt::format(", {} of it private", FormatBytes(*holder.unshared))
                        : ""),
        outside.At(holder.pid, memory.time)));
  }
  if (memory.holders.size() > kHoldersShown) {
    verdict.evidence.push_back(Observed(fmt::format(
        "{} held {}", Counted(std::ssize(memory.holders) - kHoldersShown, "other process", "es"),
        FormatBytes(rest))));
  }
  verdict.figures.push_back({"held", memory.holders.empty() ? Metric::Value() : memory.held});
  verdict.figures.push_back({"limit", limit ? limit->limit : Metric::Value()});
  verdict.figures.push_back({"usage", OrUnknown(limit ? limit->usage : std::nullopt)});
}

}  // namespace gpurewind::analysis
