#include "recorder/supervisor/watch/host_watch.h"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <csignal>

#include "base/kernel_text.h"
#include "base/lists/host_evidence.h"
#include "recorder/supervisor/proc_files.h"
#include "recorder/supervisor/watch/process_usage.h"

namespace gpurewind::recorder {
namespace {

namespace fs = std::filesystem;
using Detail = EvidenceLog::Detail;

constexpr char kSharedMemory[] = "/dev/shm";
// A container's 64 MB of shared memory can fill, and empty again, in a moment.
constexpr Time kTick = 20 * kMillisecond;
constexpr Time kReadingPeriod = 200 * kMillisecond;
// Proportional sizes are costly for large processes. They get 1% of a CPU, or near a limit 10%.
constexpr int kPausePerSizesTime = 100;
constexpr int kPausePerBusyTimeNearLimit = 10;
constexpr double kNearLimit = 0.8;
// Short commands get no readings, unless they are large.
constexpr Time kReadAfter = kSecond;
constexpr int64_t kLargeProcess = 32 << 20;
constexpr int64_t kLeapShare = 8;
constexpr int kMaxRenames = 4;
// A parent's word of a death may come this long after the process has gone.
constexpr Time kReadingPatience = 2 * kSecond;

int64_t BytesOnSharedMemory(const fs::path& folder) {
  struct stat shared{};
  struct stat file{};
  int64_t bytes = 0;
  if (stat(kSharedMemory, &shared) != 0) return bytes;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (lstat(entry->path().c_str(), &file) == 0 && file.st_dev == shared.st_dev) {
      bytes += file.st_blocks * 512;
    }
  }
  return bytes;
}

}  // namespace

HostWatch::HostWatch(const WatchOptions& options, fs::path ring_folder, const JobView& job,
                     EvidenceLog& log)
    : ring_folder_(std::move(ring_folder)), job_(job), log_(log) {
  Result<MemoryCgroup> cgroup = MemoryCgroup::OwnOr(options.cgroup);
  if (cgroup.ok()) {
    log_.SetFact(host::kCgroupFact, cgroup->folder());
    log_.SetFact(host::kCgroupVersionFact, std::to_string(cgroup->version()));
    cgroup_ = std::move(*cgroup);
  } else {
    log_.NoteMissing("memory limits and OOM kills: " + cgroup.status().message());
  }
  if (Result<MessageReader> messages = MessageReader::Create(ring_folder_, options.stderr_tail);
      messages.ok()) {
    messages_ = std::move(*messages);
    log_.SetFact(host::kSendersFact, "1");
  } else {
    log_.NoteMissing("standard error: " + messages.status().message());
  }
  ReadMachine();
  ReadSharedMemory();
  if (cgroup_ && !oom_kills_) {
    log_.NoteMissing("OOM kills: " + cgroup_->folder().string() + " has no count of them");
  }
}

void HostWatch::Start(OnDeath on_unreaped) {
  on_unreaped_ = std::move(on_unreaped);
  ticker_.Start([this] { return Tick(); });
}

void HostWatch::Finish() {
  if (!ticker_.Stop(kReadingPatience))
    log_.NoteMissing("the host's last state: /proc did not answer");
}

void HostWatch::NoteDeath(const ProcessNotice& death) {
  const std::lock_guard lock(mutex_);
  deaths_.push_back(death);
  if (death.signal != 0) ticker_.Wake();
}

void HostWatch::Settle() {
  ++settle_requests_;
  ticker_.Wake();
}

Time HostWatch::Tick() {
  const int settle_requests = settle_requests_;
  const bool settles = settle_requests != settled_ || ticker_.is_stopping();
  std::unique_lock lock(mutex_);
  const std::vector<ProcessNotice> deaths = std::exchange(deaths_, {});
  lock.unlock();

  ReadSharedMemory();
  if (messages_) messages_->Read(log_);
  for (const ProcessNotice& death : deaths) Mourn(death);
  if (const Time now = schema::Now(); settles || now >= next_reading_) {
    next_reading_ = now + kReadingPeriod;
    ReadMachine();
    const bool with_memory = settles || now >= next_memory_reading_;
    const Time cpu_before = schema::ReadClock(CLOCK_THREAD_CPUTIME_ID);
    ReadProcesses(with_memory);
    const Time busy = schema::ReadClock(CLOCK_THREAD_CPUTIME_ID) - cpu_before;
    if (with_memory) {
      next_memory_reading_ =
          now + busy * (is_near_limit_ ? kPausePerBusyTimeNearLimit : kPausePerSizesTime);
    }
  }
  if (settles) {
    if (messages_) messages_->StoreNewestLines(log_);
    log_.Settle();
    settled_ = settle_requests;
  }
  return kTick;
}

void HostWatch::ReadSharedMemory() {
  struct statvfs space{};
  // A tmpfs with no size limit reports no blocks at all.
  if (statvfs(kSharedMemory, &space) != 0 || space.f_blocks == 0) return;
  const auto used = static_cast<int64_t>((space.f_blocks - space.f_bavail) * space.f_frsize);
  if (std::exchange(shm_used_, used) == used) return;
  log_.Read({host::kShmTotal, kSharedMemory}, static_cast<int64_t>(space.f_blocks * space.f_frsize),
            Detail::kEveryChange);
  log_.Read({host::kShmUsed, kSharedMemory}, used,
            space.f_bavail == 0 ? Detail::kEveryChange : Detail::kLevel);
}

void HostWatch::ReadMachine() {
  const std::string machine = ReadKernelFile("/proc/meminfo");
  const std::optional<int64_t> total = KeyedNumber(machine, "MemTotal");
  const std::optional<int64_t> available = KeyedNumber(machine, "MemAvailable");
  const auto read = [&](const char* name, const std::string& subject, std::optional<int64_t> value,
                        Detail detail) {
    if (value) log_.Read({name, subject}, *value, detail);
  };
  const auto is_near = [](int64_t used, int64_t limit) {
    return static_cast<double>(used) > kNearLimit * static_cast<double>(limit);
  };
  read(host::kHostTotal, "", total, Detail::kEveryChange);
  read(host::kHostAvailable, "", available, Detail::kLevel);
  read(host::kShmRecorder, kSharedMemory, BytesOnSharedMemory(ring_folder_), Detail::kLevel);
  bool is_near_limit = total && available && is_near(*total - *available, *total);

  for (const CgroupLevel& level : cgroup_ ? cgroup_->Read() : std::vector<CgroupLevel>()) {
    // The readings from before a kill are those that explain it.
    if (level.oom_kills) {
      const std::optional<int64_t> before = std::exchange(oom_kills_, level.oom_kills);
      if (before != level.oom_kills) log_.Settle();
      strangers_.Look(level.folder, before && before != level.oom_kills, log_);
    }
    read(host::kCgroupUsage, level.folder, level.usage, Detail::kLevel);
    read(host::kCgroupCache, level.folder, level.cache, Detail::kLevel);
    read(host::kCgroupLimit, level.folder, level.limit, Detail::kEveryChange);
    read(host::kCgroupPeak, level.folder, level.peak, Detail::kLevel);
    read(host::kCgroupLimitHits, level.folder, level.limit_hits, Detail::kCounter);
    read(host::kCgroupOomKills, level.folder, level.oom_kills, Detail::kEveryChange);
    is_near_limit |=
        level.limit && level.usage && is_near(*level.usage - level.cache.value_or(0), *level.limit);
  }
  if (!std::exchange(is_near_limit_, is_near_limit) && is_near_limit) next_memory_reading_ = 0;
}

void HostWatch::ReadProcesses(bool with_memory) {
  const Time now = schema::Now();
  const Parents parents = job_.processes();
  for (const auto& [pid, parent] : parents) {
    Watched& watched = processes_.try_emplace(pid, Watched{now}).first->second;
    watched.last_listed = now;
    if (!watched.has_ended) ReadProcess(pid, parent, watched, with_memory);
  }
  for (auto& [pid, watched] : processes_) {
    if (parents.contains(pid) || kill(pid, 0) == 0) continue;
    if (!std::exchange(watched.has_ended, true)) log_.Forget(pid, now);
  }
  std::erase_if(processes_, [&](const auto& entry) {
    return now - entry.second.last_listed > kReadingPatience;
  });
}

void HostWatch::ReadProcess(pid_t pid, pid_t parent, Watched& watched, bool with_memory) {
  const std::optional<ProcessStatus> status = StatusOf(pid);
  if (!status) return;
  watched.group = status->group;
  // A status of 0 may also mean that we are not allowed to see it.
  if (const int ending = status->wait_status.value_or(0); ending != 0) {
    const ProcessNotice death = EndOf(pid, ending);
    Mourn(death);
    on_unreaped_(death);
    return;
  }
  const bool is_new = watched.command.empty();
  if (is_new && schema::Now() - watched.first_seen < kReadAfter &&
      status->resident < kLargeProcess) {
    return;
  }
  if (is_new || with_memory) {
    // It changes with exec, and some programs rename their workers.
    if (std::string command = CommandOf(pid); !command.empty() && command != watched.command) {
      if (watched.renames++ < kMaxRenames) {
        log_.Observe(schema::Now(), host::kProcessSeen, pid, parent, command);
      }
      watched.command = std::move(command);
    }
  }
  if (watched.command.empty()) return;
  log_.Read({host::kCpuTime, "", pid}, status->cpu, Detail::kCounter);
  if (const std::optional<ProcessTraffic> traffic = TrafficOf(pid)) {
    log_.Read({host::kIoBytes, "", pid}, traffic->read + traffic->written, Detail::kCounter);
  }
  // A process that grows fast is the one that matters, and may not live until its next turn.
  const bool has_leapt = status->resident > watched.resident + watched.resident / kLeapShare;
  if (!with_memory && !has_leapt) return;
  watched.resident = status->resident;
  if (const std::optional<ProcessMemory> memory = MemoryOf(pid)) {
    log_.Read({host::kProportionalMemory, "", pid}, memory->proportional, Detail::kLevel);
    log_.Read({host::kPrivateMemory, "", pid}, memory->unshared, Detail::kLevel);
  }
}

void HostWatch::Mourn(const ProcessNotice& death) {
  if (messages_) messages_->NoteEnd(death);
  const auto found = processes_.find(death.pid);
  Watched unseen;
  Watched& watched = found != processes_.end() ? found->second : unseen;
  if (std::exchange(watched.is_mourned, true)) return;
  watched.has_ended = true;
  log_.Forget(death.pid, death.time);
  // A script's short commands fail all the time, and pipelines end by SIGPIPE.
  const bool is_killed = death.signal != 0 && death.signal != SIGPIPE;
  if (!is_killed && (death.exit_code <= 0 || watched.command.empty())) return;
  log_.Settle();
  ReadMachine();
  if (!messages_) return;
  messages_->Read(log_);
  messages_->StoreLines(death.pid, log_);
  const pid_t group = watched.group != 0 ? watched.group : death.pid;
  if (const std::optional<pid_t> sender = messages_->SenderOf(death.signal, death.pid, group)) {
    log_.Observe(death.time, host::kSignalFromJob, death.pid, *sender);
  }
}

}  // namespace gpurewind::recorder
