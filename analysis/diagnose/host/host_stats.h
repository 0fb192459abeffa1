// What one supervisor saw over a whole run. What it could not read is empty, not 0.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "trace/model/trace.h"

namespace gpurewind::analysis {

struct HostStats {
  std::optional<int64_t> memory_limit;  // the lowest
  std::optional<int64_t> oom_kills;     // during the run
  std::optional<int64_t> least_available;
  std::optional<int64_t> shm_total;
  std::optional<int64_t> peak_shm_used;
  std::map<int32_t, int64_t> peak_proportional;  // by pid
};

HostStats HostStatsOf(const Names& names, const Session& session);

// Of one process's standard error, or of all. What the job silenced is left out.
std::vector<const Observation*> LastLines(const Names& names, const Session& session,
                                          std::optional<int32_t> pid, size_t most);

}  // namespace gpurewind::analysis
