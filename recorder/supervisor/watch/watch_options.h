#pragma once

#include <filesystem>

#include "schema/records.h"

namespace gpurewind {

inline constexpr Time kMillisecondLength = 1'000'000;
inline constexpr Time kSecondLength = 1000 * kMillisecondLength;

struct WatchOptions {
  Time stall_after = 120 * kSecondLength;  // 0: stalls are not looked for, and no stacks are taken
  bool kill_on_stall = false;
  bool stderr_tail = true;
  std::filesystem::path cgroup;  // the supervisor's own if empty
};

}  // namespace gpurewind
