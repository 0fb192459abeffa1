#include "recorder/supervisor/watch/process_usage.h"

#include <sys/wait.h>
#include <unistd.h>

#include "base/kernel_text.h"
#include "recorder/supervisor/proc_files.h"
#include "recorder/supervisor/watch/watch_options.h"

namespace gpurewind::recorder {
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
    status.cpu += number(field) * (kSecond / sysconf(_SC_CLK_TCK));
  }
  // The first thread shows as a zombie as soon as it has left, although others may live on.
  if (status.state == 'Z' && number(kThreads) <= 1) status.wait_status = number(kExitCode);
  return status;
}

std::optional<ProcessStatus> StatusOf(pid_t pid) { return ParseStatus(ReadProcFile(pid, "stat")); }

bool IsBelow(pid_t pid, pid_t ancestor) {
  for (std::optional<ProcessStatus> status; pid > 1 && (status = StatusOf(pid));) {
    pid = status->parent;
    if (pid == ancestor) return true;
  }
  return false;
}

ProcessNotice EndOf(pid_t pid, int wait_status) {
  return {schema::Now(), ProcessNotice::Kind::kEnded, pid,
          WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : -1,
          WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0};
}

std::optional<ProcessMemory> ParseMemory(std::string_view smaps) {
  const auto size = [&](std::string_view key) { return KeyedNumber(smaps, key).value_or(0); };
  if (!KeyedNumber(smaps, "Pss")) return std::nullopt;
  const int64_t proportional = size("Pss") - size("Pss_File");
  return ProcessMemory{proportional,
                       std::min(proportional, size("Private_Clean") + size("Private_Dirty"))};
}

std::optional<ProcessMemory> MemoryOf(pid_t pid) {
  static const bool kHasRollup = access("/proc/self/smaps_rollup", R_OK) == 0;  // Linux 4.14
  return ParseMemory(ReadProcFile(pid, kHasRollup ? "smaps_rollup" : "smaps"));
}

std::optional<ProcessTraffic> ParseTraffic(std::string_view io) {
  const auto count = [&](std::string_view key) { return KeyedNumber(io, key).value_or(0); };
  if (!KeyedNumber(io, "wchar")) return std::nullopt;
  // Mapped files move data without a call, and show only in the storage counters. Older releases of
  // gVisor spell `rchar` as `char`.
  return ProcessTraffic{std::max({count("rchar"), count("char"), count("read_bytes")}),
                        std::max(count("wchar"), count("write_bytes")), count("syscw")};
}

std::optional<ProcessTraffic> TrafficOf(pid_t pid) { return ParseTraffic(ReadProcFile(pid, "io")); }

}  // namespace gpurewind::recorder
