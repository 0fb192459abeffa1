#include "recorder/supervisor/watch/pulse_taker.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "recorder/socket_counts.h"
#include "recorder/supervisor/proc_files.h"
#include "recorder/supervisor/watch/process_usage.h"
#include "recorder/supervisor/watch/watch_options.h"

namespace gpurewind::recorder {
namespace {

constexpr int kLooksAtRank = 8;
// The kernel passes over all the machine's connections to find the job's.
constexpr int kPausePerTrafficTime = 200;
// A log is written in lines, and a checkpoint in blocks.
constexpr int64_t kMinBlock = 2048;

Result<MappedFile> CreateSocketCounts(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(File file, File::Open(path, O_RDWR | O_CREAT | O_EXCL));
  // Without its pages, a count would raise SIGBUS once shared memory is full.
  RETURN_IF_ERROR(file.Write(std::string(sizeof(SocketCounts), '\0')));
  return MappedFile::Open(path, MappedFile::Access::kReadWrite);
}

}  // namespace

Time ShortWhile(Time stall_after) { return std::min(stall_after / 4, kSecond); }

PulseTaker::PulseTaker(const JobView& job, const std::filesystem::path& ring_folder,
                       Time stall_after)
    : job_(job), stall_after_(stall_after) {
  if (stall_after == 0) return;
  Result<MappedFile> counts = CreateSocketCounts(ring_folder / kSocketCountsFile);
  if (counts.ok()) socket_counts_ = std::move(*counts);
}

// Only while the devices get no work, so that a job that is training pays nothing for it.
void PulseTaker::LookAtConnections(Time now, Time last_device_progress) {
  const Time short_while = ShortWhile(stall_after_);
  if (now - last_device_progress < short_while) return connections_.LookAway();
  if (now < next_look_at_connections_) return;
  const Time cpu_before = schema::ReadClock(CLOCK_THREAD_CPUTIME_ID);
  connections_.Look(PidsOf(parents_), now);
  const Time busy = schema::ReadClock(CLOCK_THREAD_CPUTIME_ID) - cpu_before;
  next_look_at_connections_ = now + std::min(kPausePerTrafficTime * busy, short_while);
}

bool PulseTaker::HasOwnRank(pid_t pid) const {
  const Known& own = known_.at(pid);
  const auto parent = known_.find(parents_.at(pid));
  if (own.rank < 0 || parent == known_.end()) return false;
  // Under srun, torchrun has its node's number for a rank, which a worker's may equal.
  return parent->second.rank != own.rank || (own.local_rank >= 0 && parent->second.local_rank < 0);
}

void PulseTaker::FindRoles(Time now) {
  std::erase_if(known_, [&](const auto& entry) { return !parents_.contains(entry.first); });
  roles_.clear();
  for (const auto& [pid, parent] : parents_) {
    // A process has its parent's environment until it calls exec.
    Known& known = known_[pid];
    if (known.looks++ < kLooksAtRank) {
      known.rank = RankOf(pid);
      known.local_rank = known.rank >= 0 ? LocalRankOf(pid) : -1;
    }
    roles_[pid].has_rank = known.rank >= 0;
  }
  bool has_workers = false;
  for (auto& [pid, role] : roles_) {
    const auto use = device_use_.find(pid);
    role.is_worker = use != device_use_.end() || HasOwnRank(pid);
    role.waits_for_device = use != device_use_.end() && use->second.IsWaiting(now);
    has_workers |= role.is_worker;
    for (pid_t above = pid; role.is_worker && roles_.contains(above) && !roles_[above].leads;
         above = parents_.at(above)) {
      roles_[above].leads = true;
    }
    // Some frameworks' first rank starts the others, and then works beside them.
    const bool is_first_on_node = known_.at(pid).rank == 0 || known_.at(pid).local_rank == 0;
    if (HasOwnRank(pid) && is_first_on_node && !device_use_.contains(parents_.at(pid))) {
      roles_.at(parents_.at(pid)).is_launcher = true;
    }
  }
  for (auto& [pid, role] : roles_) role.leads |= !has_workers;
}

std::vector<ProcessPulse> PulseTaker::Take(Time now, Time last_device_progress) {
  parents_ = job_.processes();
  device_use_ = job_.device_use();
  LookAtConnections(now, last_device_progress);
  FindRoles(now);

  // A rank's own process may be a wrapper, whose child has the device.
  std::set<int32_t> ranks_with_devices;
  for (const auto& [pid, use] : device_use_) {
    if (use.last_progress != 0 && known_.contains(pid)) {
      ranks_with_devices.insert(known_.at(pid).rank);
    }
  }

  std::vector<ProcessPulse> pulses;
  for (auto& [pid, role] : roles_) {
    const std::optional<ProcessStatus> status = StatusOf(pid);
    if (!status || status->wait_status) continue;
    Known& known = known_.at(pid);
    const ProcessTraffic traffic = TrafficOf(pid).value_or(ProcessTraffic());
    const int64_t written = traffic.written - std::exchange(known.written, traffic.written);
    const int64_t writes = traffic.writes - std::exchange(known.writes, traffic.writes);
    if (written >= kMinBlock * std::max<int64_t>(writes, 1)) known.saved += written;
    ProcessPulse& pulse =
        pulses.emplace_back(ProcessPulse{.pid = pid,
                                         .cpu = status->cpu,
                                         .read = traffic.read,
                                         .written = traffic.written,
                                         .saved = known.saved,
                                         .resident = status->resident,
                                         .streamed = connections_.BytesOf(pid),
                                         .waits_for_device = role.waits_for_device,
                                         .is_launcher = role.is_launcher});
    if (socket_counts_) {
      const SocketCounts::Row& counts = socket_counts_->As<SocketCounts>().RowOf(pid);
      pulse.streamed += counts.bytes;
      const int64_t answers = counts.answers;
      if (std::exchange(known.answers, answers) != answers) known.last_answer = now;
      role.was_answered = known.last_answer != 0 && now - known.last_answer < stall_after_;
    }
    if (const auto use = device_use_.find(pid); use != device_use_.end()) {
      pulse.last_device_progress = use->second.last_progress;
    }
    pulse.is_late_rank =
        HasOwnRank(pid) && !role.is_launcher && !ranks_with_devices.contains(known.rank);
  }
  if (AllWaitForDevices(pulses)) {
    for (auto& [pid, role] : roles_) role.is_stranded = !role.is_worker;
  }
  return pulses;
}

}  // namespace gpurewind::recorder
