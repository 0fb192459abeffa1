#include "recorder/supervisor/watch/stall_watch.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "recorder/supervisor/proc_files.h"
#include "recorder/supervisor/say.h"
#include "recorder/supervisor/watch/helper_commands.h"
#include "recorder/supervisor/watch/process_usage.h"
#include "schema/host_evidence.h"

namespace gpurewind {
namespace {

// Peers of a late rank may be ended by a kernel time limit of a few seconds.
constexpr Time kFirstLookAtPeers = 500 * kMillisecondLength;
// Rounds short of a stall are rationed, for jobs that pause in every step.
constexpr Time kRoundPrice = 10 * kSecondLength;
constexpr int kRoundsOnCredit = 30;
constexpr int kRoundsOfASpin = 3;
constexpr int kLooksAtRank = 8;
// The kernel passes over all the machine's connections to find the job's.
constexpr int kPausePerBusyTime = 200;
// A job that idles again and again by design should not fill its log.
constexpr int kMostReports = 3;
constexpr Time kSuspension = 2 * kSecondLength;
constexpr Time kLongestStore = 10 * kSecondLength;
constexpr Time kLongestReport = 300 * kSecondLength;
constexpr Time kTimeToClearUp = 10 * kSecondLength;
constexpr Time kShortPause = 20 * kMillisecondLength;
constexpr Time kPatience = 2 * kSecondLength;

}  // namespace

StallWatch::StallWatch(WatchOptions options, std::filesystem::path trace_folder, const JobView& job,
                       EvidenceLog& log, StoreAll store_all)
    : options_(std::move(options)),
      trace_folder_(std::move(trace_folder)),
      job_(job),
      log_(log),
      store_all_(std::move(store_all)),
      detector_(options_.stall_after, schema::Now()),
      asleep_since_(schema::Now()) {
  log_.SetFact(host::kStallAfterFact, std::to_string(options_.stall_after));
}

void StallWatch::Start() {
  if (options_.stall_after > 0) ticker_.Start([this] { return Tick(); });
}

void StallWatch::Finish() {
  ticker_.Stop(kPatience);
  // A launcher may end without its ranks.
  if (!has_killed_) return;
  for (const auto& [pid, parent] : job_.processes()) kill(pid, SIGKILL);
}

void StallWatch::NoteFailure(pid_t pid) {
  if (!job_.device_use().contains(pid)) return;
  has_failure_ = true;
  ticker_.Wake();
}

Time StallWatch::Tick() {
  if (ticker_.is_stopping()) return 0;
  const Time now = schema::Now();
  // While we cannot see the job's records, their absence is no stall.
  if (now - job_.last_drain() >
      std::clamp(options_.stall_after / 2, 5 * kShortPause, kSuspension)) {
    detector_.Skip(now - std::exchange(asleep_since_, now));
    return detector_.period();
  }
  // We were stopped along with the job, by Ctrl-Z or a scheduler.
  if (now - asleep_since_ > kSuspension) detector_.Skip(now - asleep_since_);
  parents_ = job_.processes();
  device_use_ = job_.device_use();
  detector_.Observe(now, TakePulses(now));
  LookAtFailures(now);
  if (stalled_since_ == kNever) LookAtLull(now);
  LookAtStall(now);
  asleep_since_ = schema::Now();
  return detector_.period();
}

Time StallWatch::ShortWhile() const { return std::min(options_.stall_after / 4, kSecondLength); }

// Only while the devices get no work, so that a job that is training pays nothing for it.
void StallWatch::LookAtConnections(Time now) {
  if (now - detector_.last_device_progress() < ShortWhile()) return connections_.LookAway();
  if (now < next_look_at_connections_) return;
  const Time cpu_before = schema::ReadClock(CLOCK_THREAD_CPUTIME_ID);
  connections_.Look(Everyone(), now);
  const Time busy = schema::ReadClock(CLOCK_THREAD_CPUTIME_ID) - cpu_before;
  next_look_at_connections_ = now + std::min(kPausePerBusyTime * busy, ShortWhile());
}

std::vector<ProcessPulse> StallWatch::TakePulses(Time now) {
  LookAtConnections(now);
  std::erase_if(ranks_, [&](const auto& entry) { return !parents_.contains(entry.first); });
  std::set<pid_t> launchers;
  for (const auto& [pid, parent] : parents_) {
    // A process has its parent's environment until it calls exec.
    KnownRank& known = ranks_[pid];
    if (known.looks++ >= kLooksAtRank) continue;
    known.rank = RankOf(pid);
    known.local_rank = known.rank >= 0 ? LocalRankOf(pid) : -1;
  }
  for (const auto& [pid, parent] : parents_) {
    // Some frameworks' first rank starts the others, and then works beside them.
    const bool is_first_on_node = ranks_.at(pid).rank == 0 || ranks_.at(pid).local_rank == 0;
    if (HasOwnRank(pid) && is_first_on_node && !device_use_.contains(parent)) {
      launchers.insert(parent);
    }
  }

  // A rank's own process may be a wrapper, whose child has the device.
  std::set<int32_t> ranks_with_devices;
  for (const auto& [pid, use] : device_use_) {
    if (use.last_progress != 0 && ranks_.contains(pid))
      ranks_with_devices.insert(ranks_.at(pid).rank);
  }

  std::vector<ProcessPulse> pulses;
  for (const auto& [pid, parent] : parents_) {
    const std::optional<ProcessStatus> status = StatusOf(pid);
    if (!status || status->wait_status) continue;
    const ProcessTraffic traffic = TrafficOf(pid).value_or(ProcessTraffic());
    ProcessPulse& pulse =
        pulses.emplace_back(ProcessPulse{pid, status->cpu, traffic.read, traffic.written,
                                         status->resident, connections_.BytesOf(pid)});
    if (const auto use = device_use_.find(pid); use != device_use_.end()) {
      pulse.last_device_progress = use->second.last_progress;
      pulse.waits_for_device = use->second.IsWaiting(now);
    }
    pulse.is_launcher = launchers.contains(pid);
    pulse.is_late_rank =
        HasOwnRank(pid) && !pulse.is_launcher && !ranks_with_devices.contains(ranks_.at(pid).rank);
  }
  return pulses;
}

bool StallWatch::HasOwnRank(pid_t pid) const {
  const KnownRank& own = ranks_.at(pid);
  const auto parent = ranks_.find(parents_.at(pid));
  if (own.rank < 0 || parent == ranks_.end()) return false;
  // Under srun, torchrun has its node's number for a rank, which a worker's may equal.
  return parent->second.rank != own.rank || (own.local_rank >= 0 && parent->second.local_rank < 0);
}

std::vector<pid_t> StallWatch::Workers() const {
  std::vector<pid_t> pids;
  for (const auto& [pid, parent] : parents_) {
    if (device_use_.contains(pid) || HasOwnRank(pid)) pids.push_back(pid);
  }
  return pids;
}

std::vector<pid_t> StallWatch::Everyone() const {
  std::vector<pid_t> pids;
  for (const auto& [pid, parent] : job_.processes()) pids.push_back(pid);
  return pids;
}

std::vector<ThreadStacks> StallWatch::TakeRound(const char* reason, const std::vector<pid_t>& pids,
                                                StackDepth depth) {
  const Time time = schema::Now();
  // So that two rounds show what each process did in between.
  log_.Settle();
  std::vector<ThreadStacks> threads = TakeStacks(pids, depth, ticker_.is_stopping(), log_);
  if (threads.empty()) return threads;
  log_.AddStacks(time, threads);
  log_.Observe(time, host::kStacksTaken, 0, 0, reason);
  return threads;
}

bool StallWatch::MayTakeRound(Time now) {
  rounds_paid_until_ = std::max(rounds_paid_until_, now);
  if (rounds_paid_until_ - now >= kRoundsOnCredit * kRoundPrice) return false;
  rounds_paid_until_ += kRoundPrice;
  return true;
}

// A launcher ends the other ranks within moments of a death, so a fault is the better cue.
void StallWatch::LookAtFailures(Time now) {
  bool has_failure = has_failure_.exchange(false);
  for (const auto& [pid, use] : device_use_) {
    has_failure |= use.has_faulted && faulted_.insert(pid).second;
  }
  const std::vector<pid_t> workers = Workers();
  if (has_failure && MayTakeRound(now)) {
    TakeRound(host::kBecauseOfDeath, workers, StackDepth::kPython);
  }
}

void StallWatch::LookAtLull(Time now) {
  // One rank may fall silent while the others still work through their queues.
  Time since = detector_.last_device_progress();
  bool has_peers = false;
  for (const auto& [pid, use] : device_use_) {
    has_peers |= use.has_peers;
    if (use.has_peers && use.last_progress != 0) since = std::min(since, use.last_progress);
  }
  if (since == 0) return;
  if (since != lull_.since) {
    const Time first = options_.stall_after / 4;
    lull_ = {since, has_peers ? std::min(first, kFirstLookAtPeers) : first};
  }
  if (now - since < lull_.next_length || !MayTakeRound(now)) return;
  lull_.next_length = 2 * (now - since);

  std::vector<std::vector<StackFrame>> stacks;
  for (ThreadStacks& thread : TakeRound(host::kBecauseOfWait, Workers(), StackDepth::kPython)) {
    if (thread.thread == thread.pid && !thread.python.empty()) {
      stacks.push_back(std::move(thread.python));
    }
  }
  lull_.equal_rounds = !stacks.empty() && stacks == lull_.stacks ? lull_.equal_rounds + 1 : 1;
  lull_.stacks = std::move(stacks);
}

void StallWatch::LookAtStall(Time now) {
  const bool is_still = now - detector_.last_movement() >= options_.stall_after;
  const bool spins = now - detector_.last_sure_movement() >= options_.stall_after &&
                     lull_.equal_rounds >= kRoundsOfASpin;
  if (stalled_since_ != kNever) {
    const Time moved = is_spinning_ ? detector_.last_sure_movement() : detector_.last_movement();
    if (now - moved < options_.stall_after || (is_spinning_ && is_still)) {
      log_.Observe(now, host::kStallEnded, 0, now - std::exchange(stalled_since_, kNever));
      if (reports_ <= kMostReports && !is_still) Say("the job is moving again");
    } else if (now >= next_stall_round_) {
      next_stall_round_ = now + (now - stalled_since_);
      TakeRound(host::kBecauseOfStall, Everyone(), StackDepth::kPython);
    }
    return;
  }
  if (!is_still && !spins) return;
  is_spinning_ = !is_still;
  stalled_since_ = is_still ? detector_.last_movement() : detector_.last_sure_movement();
  next_stall_round_ = now + (now - stalled_since_);
  AnnounceStall(now, now - stalled_since_);
}

void StallWatch::AnnounceStall(Time now, Time length) {
  log_.Observe(now, host::kStall, 0, length, is_spinning_ ? host::kBusyStall : "");
  if (!connections_.status().ok()) {
    log_.NoteMissing("traffic over TCP: " + connections_.status().message());
  }
  // A busy job may be working after all.
  const bool kills = options_.kill_on_stall && !is_spinning_;
  const bool reports = ++reports_ <= kMostReports && !kills;
  if (reports || kills) {
    Say(fmt::format("nothing has moved for {:.3g} s; taking stacks",
                    static_cast<double>(length) / kSecondLength));
  }
  const StackDepth depth = reports || kills ? StackDepth::kNative : StackDepth::kPython;
  TakeRound(host::kBecauseOfStall, Everyone(), depth);
  if (!ticker_.Sleep(ShortWhile())) return;
  TakeRound(host::kBecauseOfStall, Everyone(), depth);

  const std::function<bool()> is_stored = store_all_();
  for (const Time deadline = schema::Now() + kLongestStore;
       !is_stored() && schema::Now() < deadline;) {
    if (!ticker_.Sleep(kShortPause)) return;
  }
  // All that took time, in which the job may have woken.
  parents_ = job_.processes();
  device_use_ = job_.device_use();
  const Time later = schema::Now();
  detector_.Observe(later, TakePulses(later));
  if ((is_spinning_ ? detector_.last_sure_movement() : detector_.last_movement()) > now) return;
  if (reports && options_.claim_report()) PrintReport();
  if (kills) KillJob();
}

void StallWatch::PrintReport() {
  const HelperOutput report = RunHelpers({{OwnExecutable(), "report", "--", trace_folder_}},
                                         kLongestReport, ticker_.is_stopping())[0];
  if (ticker_.is_stopping()) return;
  Say(
      fmt::format("the report so far\n{}gpurewind: the job is left running; for a fresh report, "
                  "run: gpurewind report {}",
                  report.out.empty() ? report.err : report.out, trace_folder_.string()));
}

void StallWatch::KillJob() {
  Say("ending the job, as --stall-kill asks");
  has_killed_ = true;
  log_.Observe(schema::Now(), host::kStallKill, 0, SIGTERM);
  for (const pid_t pid : Everyone()) {
    kill(pid, SIGTERM);
    kill(pid, SIGCONT);
  }
  // Until the job has ended, which stops this thread.
  for (Time pause = kTimeToClearUp; ticker_.Sleep(pause); pause = kSecondLength) {
    for (const pid_t pid : Everyone()) kill(pid, SIGKILL);
  }
}

}  // namespace gpurewind
