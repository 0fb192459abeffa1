#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "base/units.h"
#include "schema/records.h"

namespace gpurewind::recorder {

struct WatchOptions {
  Time stall_after = 120 * kSecond;  // 0: stalls are not looked for, and no stacks are taken
  bool kill_on_stall = false;
  bool stderr_tail = true;
  // False if another of the run's commands prints the report of a stall.
  std::function<bool()> claim_report = [] { return true; };
  std::function<std::vector<std::string>()> report_arguments;
  std::function<std::filesystem::path()> trace_name;
  std::filesystem::path cgroup;  // the supervisor's own if empty
};

}  // namespace gpurewind::recorder
