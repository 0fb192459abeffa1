#include "recorder/doctor/doctor.h"

#include <fmt/format.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>

#include "base/cgroup.h"
#include "base/units.h"
#include "recorder/doctor/checks.h"
#include "recorder/supervisor/budgets.h"
#include "recorder/supervisor/launch.h"
#include "recorder/supervisor/proc_files.h"
#include "schema/rings/session.h"

namespace gpurewind::recorder {
namespace {

namespace fs = std::filesystem;
using doctor::Limited;
using doctor::Missing;
using doctor::Ok;
using schema::kDefaultMaxDisk;

// With less, eight ranks' threads get rings that a slow moment overruns.
constexpr int64_t kAmpleRings = 256 * kMiB;

std::string Size(int64_t bytes) {
  const double mebibytes = static_cast<double>(bytes) / kMiB;
  return mebibytes >= 1024 ? fmt::format("{:.1f} GiB", mebibytes / 1024)
                           : fmt::format("{:.1f} MiB", mebibytes);
}

Check Rings(const fs::path& folder, const Launch& launch) {
  constexpr char kRemedy[] =
      "give a container --shm-size 1g or more, or name another tmpfs with --rings";
  const std::optional<int64_t> memory_limit = MemoryLimitOf({});
  const Result<int64_t> budget = RingBudget(folder, memory_limit, launch.tasks_here);
  if (!budget.ok()) return Missing(budget.status().message(), kRemedy);
  if (access(folder.c_str(), W_OK) != 0)
    return Missing(SystemError(folder, "write").message(), kRemedy);
  const std::string found = fmt::format("up to {} in {}", Size(*budget), folder.string());
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
                      limit.rlim_cur < static_cast<rlim_t>(kDefaultMaxDisk)) {
    return Limited(
        fmt::format("files may not grow beyond {}", Size(static_cast<int64_t>(limit.rlim_cur))),
        "ulimit -f unlimited");
  }
  if (struct statfs system{};
      statfs(folder.c_str(), &system) == 0 && system.f_type != TMPFS_MAGIC) {
    return Limited(found + ", which is no tmpfs, so writeback can stall the job",
                   "name a tmpfs with --rings");
  }
  if (*budget * launch.tasks_here < kAmpleRings) {
    const Result<int64_t> unlimited = RingBudget(folder, std::nullopt, launch.tasks_here);
    return Limited(found + ", so bursts of calls may be lost",
                   unlimited.ok() && *unlimited > *budget
                       ? "raise the job's memory limit, of which rings take 2%"
                       : kRemedy);
  }
  return Ok(found);
}

Check Orphans(const fs::path& folder) {
  const size_t count = schema::FindOrphanedRings(folder).size();
  if (count == 0) return Ok("none");
  return Limited(fmt::format("{} in {}", count, folder.string()),
                 "the next record here moves them into their traces, or removes them after a day");
}

Check Output(const fs::path& output) {
  std::error_code error;
  fs::path folder = fs::absolute(output, error).lexically_normal();
  while (folder.has_relative_path() && !fs::exists(folder, error)) folder = folder.parent_path();
  constexpr char kRemedy[] = "name another place with -o";
  if (!fs::is_directory(folder, error))
    return Missing(folder.string() + ": is not a folder", kRemedy);
  if (access(folder.c_str(), W_OK) != 0)
    return Missing(SystemError(folder, "write").message(), kRemedy);
  const auto room = static_cast<int64_t>(fs::space(folder, error).available);
  const std::string found = fmt::format("{} free in {}", Size(room), folder.string());
  const int64_t budget = DiskBudget(folder, kDefaultMaxDisk);
  if (error || budget == kDefaultMaxDisk) return Ok(found);
  return (room < kMiB ? Missing : Limited)(
      fmt::format("{}, so a trace keeps only its last {}", found, Size(budget)),
      "make room, name another place with -o, or give --max-disk");
}

Check MemoryLimit() {
  constexpr char kRemedy[] =
      "mount /sys/fs/cgroup, read-only if need be, or name the job's with --cgroup";
  constexpr char kLoss[] = "; a kill for want of memory will be reported as `killed`";
  const Result<MemoryCgroup> cgroup = MemoryCgroup::OwnOr({});
  if (!cgroup.ok()) return Missing(cgroup.status().message() + kLoss, kRemedy);
  const std::string found =
      fmt::format("cgroup v{} at {}", cgroup->version(), cgroup->folder().string());
  const std::vector<CgroupLevel> levels = cgroup->Read();
  if (!levels.empty() && levels[0].oom_kills) return Ok(found);
  return Limited(found + ", which counts no kills" + kLoss, kRemedy);
}

Check Clock() {
  std::string source =
      ReadKernelFile("/sys/devices/system/clocksource/clocksource0/current_clocksource");
  source.erase(std::min(source.find('\n'), source.size()));
  if (source != "hpet" && source != "acpi_pm" && source != "jiffies") {
    return Ok(source.empty() ? "CLOCK_MONOTONIC" : "CLOCK_MONOTONIC, from " + source);
  }
  return Limited(
      fmt::format("the clock source is {}, which is slow to read twice in every call", source),
      "ask for the tsc clock source");
}

Check Launcher(const Launch& launch) {
  if (launch.launcher.empty()) {
    return Ok("no launcher here; nodes that record into one folder at the same time share it");
  }
  return Ok(fmt::format("{}; the commands of run {} share their output folder", launch.launcher,
                        launch.run));
}

}  // namespace

std::vector<Check> ExamineMachine(const DoctorSetting& setting) {
  const Launch launch = DescribeLaunch({}, "", schema::HostName(), std::getenv);
  const doctor::PythonFacts python = doctor::AskPython(setting.python);
  std::vector<Check> checks;
  const auto add = [&](const char* name, const char* what, Check check) {
    check.name = name;
    check.what = what;
    checks.push_back(std::move(check));
  };
  add("recorder", "The recorder", doctor::Preload());
  add("rings", "The newest records", Rings(setting.ring_parent, launch));
  add("orphaned_rings", "Rings of killed runs", Orphans(setting.ring_parent));
  add("output", "The trace", Output(setting.output));
  add("driver", "CUDA calls", doctor::Driver());
  add("cupti", "Device times", doctor::DeviceTimes(python));
  add("nvml", "Device memory and Xids", doctor::DeviceMemory());
  add("python", "Call sites", doctor::CallSites(python));
  add("pytorch", "PyTorch's requests", doctor::TorchAllocator(python));
  add("jax_tensorflow", "JAX and TensorFlow", doctor::OtherAllocators(python));
  add("cgroup", "Host memory limit", MemoryLimit());
  add("python_stacks", "Python stacks at a stall", doctor::PythonStacks(python));
  add("native_stacks", "Native stacks at a stall", doctor::NativeStacks());
  add("clock", "Times", Clock());
  add("launcher", "Nodes and tasks", Launcher(launch));
  if (setting.run) add("run", "A trial run", doctor::TrialRun(python, setting.ring_parent));
  return checks;
}

bool CanRecord(const std::vector<Check>& checks) {
  return std::ranges::none_of(checks, [](const Check& check) {
    return check.state == Check::State::kMissing &&
           (check.name == "recorder" || check.name == "rings" || check.name == "output" ||
            check.name == "run");
  });
}

}  // namespace gpurewind::recorder
