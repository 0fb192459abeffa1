#include "analysis/diagnose/host/host_stats.h"

#include <algorithm>

#include "analysis/diagnose/host/error_output.h"
#include "base/lists/host_evidence.h"

namespace gpurewind::analysis {

HostStats HostStatsOf(const Names& names, const Session& session) {
  HostStats figures;
  std::optional<int64_t> earlier_kills;
  for (const Reading& reading : session.readings) {
    const int64_t value = reading.value;
    if (value < 0) continue;
    const auto lower = [&](std::optional<int64_t>& low) {
      low = std::min(low.value_or(value), value);
    };
    const auto raise = [&](std::optional<int64_t>& high) {
      high = std::max(high.value_or(0), value);
    };
    const std::string_view name = names[reading.name];
    if (name == host::kCgroupLimit) lower(figures.memory_limit);
    if (name == host::kHostAvailable) lower(figures.least_available);
    if (name == host::kShmTotal) raise(figures.shm_total);
    if (name == host::kShmUsed) raise(figures.peak_shm_used);
    if (name == host::kProportionalMemory) {
      int64_t& peak = figures.peak_proportional[reading.pid];
      peak = std::max(peak, value);
    } else if (name == host::kCgroupOomKills) {
      if (!earlier_kills) earlier_kills = value;
      figures.oom_kills = std::max(figures.oom_kills.value_or(0), value - *earlier_kills);
    }
  }
  return figures;
}

std::vector<const Observation*> LastLines(const Names& names, const Session& session,
                                          std::optional<int32_t> pid, size_t most) {
  std::vector<const Observation*> lines;
  for (const Observation& seen : session.observations) {
    if (names[seen.name] == host::kStderrLine && !WasSilenced(seen) &&
        seen.pid == pid.value_or(seen.pid)) {
      lines.push_back(&seen);
    }
  }
  lines.erase(lines.begin(), lines.end() - std::ptrdiff_t(std::min(lines.size(), most)));
  return lines;
}

}  // namespace gpurewind::analysis
