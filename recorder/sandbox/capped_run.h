// Runs a recording in a sandbox, and ends its job at a cap.
#pragma once

#include <functional>

#include "base/units.h"
#include "recorder/sandbox/sandbox.h"
#include "recorder/supervisor/watch/evidence_log.h"

namespace gpurewind::recorder {

struct Caps {
  Time time;
  int64_t host_memory;
  // Asked now and then; true ends the job.
  std::function<bool()> is_stuck;
};

struct CappedRun {
  enum class Cap { kNone, kTime, kHostMemory, kStuck };

  Cap cap = Cap::kNone;
  std::vector<ThreadStacks> stacks;  // when it met that
  int64_t peak_host_memory = 0;
};

// `command` runs `gpurewind record`, which outlives a job that is ended, and finishes its trace.
// Its output goes to `log`. No process is left when this returns.
Result<CappedRun> RunCapped(const Sandbox& sandbox, const std::vector<std::string>& command,
                            const std::filesystem::path& log, const Caps& caps);

// What leaves room for the rest of the machine.
int64_t DefaultHostMemoryCap();

}  // namespace gpurewind::recorder
