#include "recorder/supervisor/watch/process_usage.h"

#include <sys/wait.h>
#include <unistd.h>

#include "recorder/supervisor/proc_files.h"
#include "recorder/supervisor/watch/kernel_text.h"
#include "recorder/supervisor/watch/watch_options.h"

namespace gpurewind {
namespace {

// As proc_pid_stat(5) numbers them.
enum StatField : size_t {
  kState = 3,
  kParent = 4,
  kGroup = 5,
  kFirstTime = 14,
  kLastTime = 17,
  kThreads = 20,
  kResidentPages = 24,
  kExitCode = 52,
};

}  // namespace

std::optional<ProcessStatus> ParseStatus(std::string_view stat) {
  // The name between the brackets may hold anything.
  const size_t open = stat.find('(');
  const size_t close = stat.rfind(')');
  if (close == std::string_view::npos || open > close) return std::nullopt;
  const std::vector<std::string_view> fields = SplitAt(' ', stat.substr(close + 1));
  if (fields.size() <= kResidentPages - kState) return std::nullopt;
  const auto number = [&](size_t field) {
    return field - kState < fields.size() ? LeadingNumber(fields[field - kState]).value_or(0) : 0;
  };
  ProcessStatus status{.name = std::string(stat.substr(open + 1, close - open - 1)),
                       .state = fields[0][0],
                       .parent = static_cast<pid_t>(number(kParent)),
                       .group = static_cast<pid_t>(number(kGroup)),
                       .resident = number(kResidentPages) * sysconf(_SC_PAGESIZE)};
  for (size_t field = kFirstTime; field <= kLastTime; ++field) {
    status.cpu += number(field) * (kSecondLength / sysconf(_SC_CLK_TCK));
  }
  // The first thread shows as a zombie as soon as it has left, although others may live on.
  if (status.state == 'Z' && number(kThreads) <= 1) status.wait_status = number(kExitCode);
  return status;
}

std::optional<ProcessStatus> StatusOf(pid_t pid) { return ParseStatus(ReadProcFile(pid, "stat")); }

ProcessNotice EndOf(pid_t pid, int wait_status) {
  return {schema::Now(), ProcessNotice::Kind::kEnded, pid,
          WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : -1,
          WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0};
}

std::optional<ProcessMemory> MemoryOf(pid_t pid) {
  static const bool kHasRollup = access("/proc/self/smaps_rollup", R_OK) == 0;  // Linux 4.14
  const std::string text = ReadProcFile(pid, kHasRollup ? "smaps_rollup" : "smaps");
  const std::optional<int64_t> proportional = KeyedNumber(text, "Pss");
  if (!proportional) return std::nullopt;
  return ProcessMemory{*proportional, KeyedNumber(text, "Private_Clean").value_or(0) +
                                          KeyedNumber(text, "Private_Dirty").value_or(0)};
}

std::optional<ProcessTraffic> TrafficOf(pid_t pid) {
  const std::string text = ReadProcFile(pid, "io");
  const std::optional<int64_t> read = KeyedNumber(text, "rchar");
  if (!read) return std::nullopt;
  // Mapped files move data without a call, and show only in the storage counters.
  return ProcessTraffic{std::max(*read, KeyedNumber(text, "read_bytes").value_or(0)),
                        std::max(KeyedNumber(text, "wchar").value_or(0),
                                 KeyedNumber(text, "write_bytes").value_or(0))};
}

}  // namespace gpurewind
