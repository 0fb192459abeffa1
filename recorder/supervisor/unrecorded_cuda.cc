#include "recorder/supervisor/unrecorded_cuda.h"

#include <elf.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <unistd.h>

#include <cstring>

#include "base/kernel_text.h"
#include "recorder/supervisor/job_environment.h"
#include "recorder/supervisor/proc_files.h"
#include "recorder/supervisor/watch/process_usage.h"
#include "recorder/supervisor/watch/watch_options.h"
#include "schema/rings/ring_layout.h"

namespace gpurewind::recorder {
namespace {

namespace fs = std::filesystem;

// Where drivers and container runtimes put the library.
constexpr char kDriverFolders[] =
    "/usr/lib/x86_64-linux-gnu:/usr/lib64:/usr/lib:/usr/lib/wsl/lib:/usr/local/nvidia/lib64";
constexpr int kMaxFindings = 16;
// The loader may have mapped the driver, and not yet the preload library.
constexpr Time kMaxLoading = kSecond;
// The mappings of a large process are long to read, so an older one's are read less often.
constexpr int kAgePerPause = 10;
constexpr Time kMaxPause = 2 * kSecond;
// Less than it takes to make a CUDA context.
constexpr Time kCpuWithoutCuda = 100 * kMillisecond;
// After an opening, the library is mapped within microseconds unless the machine is busy.
constexpr Time kFirstPause = kMillisecond / 4;
constexpr Time kLastPause = 32 * kMillisecond;
// Other jobs open the library too. Looks get 1% of a CPU, with some credit.
constexpr int kPausePerBusyTime = 100;
constexpr Time kCredit = 10 * kSecond;

bool Holds(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool HasNoLoader(std::string_view auxiliary_vector) {
  for (Elf64_auxv_t entry{}; auxiliary_vector.size() >= sizeof entry;
       auxiliary_vector.remove_prefix(sizeof entry)) {
    std::memcpy(&entry, auxiliary_vector.data(), sizeof entry);
    if (entry.a_type == AT_BASE) return entry.a_un.a_val == 0;
  }
  return false;
}

// The last of the four is the one that files are opened with.
int64_t UserOf(pid_t pid) {
  const std::string status = ReadProcFile(pid, "status");
  for (const std::string_view line : SplitAt('\n', status)) {
    if (line.starts_with("Uid:")) return LeadingNumber(SplitAt('\t', line).back()).value_or(0);
  }
  return geteuid();
}

// Why a process with these mappings cannot record. Empty if it can, and null if that is not clear
// yet.
const char* Obstacle(pid_t pid, const std::string& environment, std::string_view mappings,
                     bool is_other_user, bool is_static, Time age) {
  const bool is_asked_for = Holds(VariableIn(environment, "LD_PRELOAD"), kPreloadName);
  const std::string rings(VariableIn(environment, schema::kRingFolderVariable));
  if (!rings.empty() && Holds(mappings, fmt::format("{}/{}-", rings, pid))) return "";
  if (is_other_user) return "it runs as another user, to whom the rings are closed";
  if (!Holds(mappings, kPreloadName)) {
    if (!is_asked_for) return "its LD_PRELOAD was replaced";
    if (is_static) return "it is linked statically";
    return age >= kMaxLoading ? "its loader left the recorder's library out" : nullptr;
  }
  // Programs that set their title overwrite their whole environment in /proc.
  if (rings.empty()) return is_asked_for ? "its environment was cleared" : "";
  const bool lacks_rings = access(fmt::format("/proc/{}/root{}", pid, rings).c_str(), F_OK) != 0 &&
                           errno == ENOENT &&
                           access(fmt::format("/proc/{}/root/", pid).c_str(), F_OK) == 0;
  return lacks_rings ? "the rings' folder is not mounted where it runs" : "";
}

}  // namespace

UnrecordedCuda::~UnrecordedCuda() {
  Stop();
  close(openings_);
  close(stop_);
}

void UnrecordedCuda::Start(std::function<Parents()> find_processes) {
  find_processes_ = std::move(find_processes);
  const char* searched = std::getenv("LD_LIBRARY_PATH");
  const std::string folders = fmt::format("{}:{}", searched ? searched : "", kDriverFolders);
  for (const std::string_view folder : SplitAt(':', folders)) {
    const fs::path library = fs::path(folder) / "libcuda.so.1";
    if (access(library.c_str(), R_OK) != 0) continue;
    if (openings_ < 0) openings_ = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    inotify_add_watch(openings_, library.c_str(), IN_OPEN);
  }
  if (openings_ >= 0) stop_ = eventfd(0, EFD_CLOEXEC);
  if (stop_ >= 0) ticker_.Start([this] { return AwaitOpening(); });
}

void UnrecordedCuda::Stop() {
  if (stop_ < 0) return;
  eventfd_write(stop_, 1);
  ticker_.Stop(kMaxPause);
}

Time UnrecordedCuda::AwaitOpening() {
  // It looks first, since the job may have opened the library before the watch was set.
  pollfd ready[] = {{stop_, POLLIN, 0}, {openings_, POLLIN, 0}};
  const Time cpu_before = schema::ReadClock(CLOCK_THREAD_CPUTIME_ID);
  for (Time pause = kFirstPause; pause <= kLastPause; pause *= 2) {
    Look(find_processes_());
    const timespec length{0, pause};
    if (ppoll(ready, std::size(ready), &length, nullptr) > 0) break;
  }
  const Time busy = schema::ReadClock(CLOCK_THREAD_CPUTIME_ID) - cpu_before;
  paid_until_ = std::max(paid_until_, schema::Now() - kCredit) + kPausePerBusyTime * busy;

  poll(ready, std::size(ready), -1);
  if (ready[0].revents != 0) return kMaxPause;
  for (char events[4096]; read(openings_, events, sizeof events) > 0;) continue;
  return std::max<Time>(paid_until_ - schema::Now(), 0);
}

void UnrecordedCuda::Look(const Parents& processes) {
  const std::lock_guard lock(mutex_);
  const Time now = schema::Now();
  std::erase_if(suspects_, [&](const auto& entry) {
    return !processes.contains(entry.first) && !StatusOf(entry.first);
  });
  for (const auto& [pid, parent] : processes) {
    if (found_ < kMaxFindings) LookAt(pid, now, suspects_[pid]);
  }
}

void UnrecordedCuda::LookAt(pid_t pid, Time now, Suspect& suspect) {
  const std::string auxiliary_vector = ReadProcFile(pid, "auxv");
  const int64_t user = UserOf(pid);
  if (std::string image = fmt::format("{} {}", user, auxiliary_vector); image != suspect.image) {
    suspect = {std::move(image), now};
  }
  if (suspect.is_settled || now < suspect.next_look) return;
  const Time age = now - suspect.first_seen;
  suspect.next_look = now + std::min(age / kAgePerPause, kMaxPause);
  const auto find = [&](std::string line) {
    suspect.is_settled = true;
    ++found_;
    findings_.push_back(std::move(line));
  };

  if (auxiliary_vector.empty()) {
    // In a container even root may not look into another user's processes.
    const std::optional<ProcessStatus> status = StatusOf(pid);
    if (user != geteuid() && status && status->resident > 0 && status->cpu >= kCpuWithoutCuda) {
      find(
          fmt::format("pid {} runs as another user, so any CUDA work of its is not recorded", pid));
    }
    return;
  }
  const std::string environment = ReadProcFile(pid, "environ");
  const std::string mappings = ReadProcFile(pid, "maps");
  // The stack comes last, so without it the process ended while the list was being read.
  if (!Holds(mappings, "[stack]")) return;
  const bool is_other_user = user != 0 && user != geteuid();
  const char* obstacle =
      Obstacle(pid, environment, mappings, is_other_user, HasNoLoader(auxiliary_vector), age);
  // After an exec, the two files may be of different programs.
  const std::string now_running = ReadProcFile(pid, "auxv");
  if (obstacle == nullptr || (!now_running.empty() && now_running != auxiliary_vector)) return;
  suspect.is_settled = *obstacle == '\0';
  if (!suspect.is_settled && Holds(mappings, "/libcuda.so")) {
    find(fmt::format("pid {} loaded CUDA, and is not recorded: {}", pid, obstacle));
  }
}

std::vector<std::string> UnrecordedCuda::TakeFindings() {
  const std::lock_guard lock(mutex_);
  return std::exchange(findings_, {});
}

}  // namespace gpurewind::recorder
