#include "recorder/supervisor/watch/file_locks.h"

#include "base/kernel_text.h"

namespace gpurewind::recorder {

// A lock's line is "1: FLOCK ADVISORY WRITE 42 08:01:7 0 EOF". Its waiters' follow, with "->".
std::map<pid_t, pid_t> LockHolders(std::string_view locks) {
  constexpr size_t kPidField = 4;
  std::map<pid_t, pid_t> holders;
  pid_t holder = 0;
  for (const std::string_view line : SplitAt('\n', locks)) {
    const std::vector<std::string_view> fields = SplitAt(' ', line);
    if (fields.size() <= kPidField + 1) continue;
    const bool waits = fields[1] == "->";
    const auto pid =
        static_cast<pid_t>(LeadingNumber(fields[kPidField + (waits ? 1 : 0)]).value_or(0));
    if (!waits) holder = pid;
    if (waits && pid > 0 && holder > 0) holders[pid] = holder;
  }
  return holders;
}

}  // namespace gpurewind::recorder
