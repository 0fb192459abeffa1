#include "recorder/supervisor/watch/stall_watch.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>

#include "base/lists/host_evidence.h"
#include "base/shell_word.h"
#include "recorder/supervisor/proc_files.h"
#include "recorder/supervisor/say.h"
#include "recorder/supervisor/watch/file_locks.h"
#include "recorder/supervisor/watch/helper_commands.h"
#include "recorder/supervisor/watch/process_usage.h"
#include "recorder/supervisor/watch/sockets.h"
#include "recorder/supervisor/watch/source_blocks.h"

namespace gpurewind::recorder {
namespace {

// Peers of a late rank may be ended by a kernel time limit of a few seconds.
constexpr Time kFirstLookAtPeers = 500 * kMillisecond;
// Rounds short of a stall are rationed, for jobs that pause in every step.
constexpr Time kRoundPrice = 10 * kSecond;
constexpr int kRoundsOnCredit = 30;
constexpr int kRoundsOfASpin = 3;
// A wait for the outside is looked at again after at most this many times the stall's length.
constexpr int kMaxTrust = 8;
// Between two rounds; RDMA's own management moves less.
constexpr int64_t kMinRdmaTraffic = 64 << 10;
// A job that idles again and again by design should not fill its log.
constexpr int kMaxReports = 3;
constexpr Time kSuspension = 2 * kSecond;
constexpr Time kMaxStore = 10 * kSecond;
constexpr Time kMaxReport = 300 * kSecond;
constexpr Time kTimeToClearUp = 10 * kSecond;
constexpr Time kShortPause = 20 * kMillisecond;
constexpr Time kPatience = 2 * kSecond;

std::string Seconds(Time length) {
  return fmt::format("{:.3g} s", static_cast<double>(length) / kSecond);
}

}  // namespace

StallWatch::StallWatch(WatchOptions options, const std::filesystem::path& ring_folder,
                       const JobView& job, EvidenceLog& log, StoreAll store_all)
    : options_(std::move(options)),
      job_(job),
      log_(log),
      store_all_(std::move(store_all)),
      pulses_(job, ring_folder, options_.stall_after),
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
  TakePulses(now);
  LookAtFailures(now);
  if (spell_.stillness <= Stillness::kOthersWork) LookAtLull(now);
  LookAtSpell(now);
  asleep_since_ = schema::Now();
  return detector_.period();
}

void StallWatch::TakePulses(Time now) {
  detector_.Observe(now, pulses_.Take(now, detector_.last_device_progress()));
}

std::vector<pid_t> StallWatch::Workers() const {
  std::vector<pid_t> pids;
  for (const auto& [pid, role] : pulses_.roles()) {
    if (role.is_worker) pids.push_back(pid);
  }
  return pids;
}

std::vector<ThreadStacks> StallWatch::TakeRound(Time time, const char* reason,
                                                const std::vector<pid_t>& pids, StackDepth depth) {
  // So that two rounds show what each process did in between.
  log_.Settle();
  std::vector<ThreadStacks> threads = TakeStacks(pids, depth, ticker_.is_stopping(), log_);
  if (threads.empty()) return threads;
  log_.AddStacks(time, threads);
  NoteSourceBlocks(time, threads, outlined_files_, log_);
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
  for (const auto& [pid, use] : pulses_.device_use()) {
    has_failure |= use.has_faulted && faulted_.insert(pid).second;
  }
  const std::vector<pid_t> workers = Workers();
  if (has_failure && MayTakeRound(now)) {
    TakeRound(now, host::kBecauseOfDeath, workers, StackDepth::kPython);
  }
}

void StallWatch::LookAtLull(Time now) {
  // One rank may fall silent while the others still work through their queues.
  Time since = detector_.last_device_progress();
  bool has_peers = false;
  for (const auto& [pid, use] : pulses_.device_use()) {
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
  int64_t traffic = 0;
  bool all_sleep = true;
  for (ThreadStacks& thread :
       TakeRound(now, host::kBecauseOfWait, Workers(), StackDepth::kPython)) {
    if (thread.thread != thread.pid) continue;
    if (!thread.python.empty()) stacks.push_back(std::move(thread.python));
    all_sleep &= !thread.state.starts_with('R');
    const std::string counts = ReadProcFile(thread.pid, fmt::format("task/{}/io", thread.pid));
    if (const auto own = ParseTraffic(counts)) traffic += own->read + own->written;
  }
  const bool is_equal = stacks == lull_.stacks;
  lull_.equal_rounds = is_equal && !stacks.empty() ? lull_.equal_rounds + 1 : 1;
  lull_.idle_rounds = is_equal && all_sleep && traffic == lull_.traffic ? lull_.idle_rounds + 1 : 1;
  lull_.stacks = std::move(stacks);
  lull_.traffic = traffic;
}

StallWatch::Stillness StallWatch::StillnessAt(Time now) const {
  const Time limit = options_.stall_after;
  if (const Time length = now - detector_.last_movement(); length >= limit) {
    const DeviceSilence silence = job_.SilenceAllowed(limit, now);
    if (length >= silence.longest) return Stillness::kComplete;
    // What the processes wait for may change, and the spell has not ended by that.
    if (spell_.stillness >= Stillness::kBusyDevice) return spell_.stillness;
    return length >= silence.likely ? Stillness::kBusyDevice : Stillness::kNone;
  }
  if (now - detector_.last_sure_movement() >= limit && lull_.equal_rounds >= kRoundsOfASpin) {
    return Stillness::kSpin;
  }
  const bool workers_idle = lull_.idle_rounds >= kRoundsOfASpin && !Workers().empty() &&
                            now - detector_.last_device_progress() >= limit;
  return workers_idle ? Stillness::kOthersWork : Stillness::kNone;
}

void StallWatch::LookAtSpell(Time now) {
  const Stillness stillness = StillnessAt(now);
  if (stillness == spell_.stillness) {
    if (now >= spell_.next_round) RevisitSpell(now);
    return;
  }
  const bool has_moved = stillness < spell_.stillness;
  if (spell_.stillness != Stillness::kNone) EndSpell(now, has_moved);
  if (stillness != Stillness::kNone && !has_moved) BeginSpell(now, stillness);
}

void StallWatch::BeginSpell(Time now, Stillness stillness) {
  const Time since = stillness == Stillness::kOthersWork ? detector_.last_device_progress()
                     : stillness == Stillness::kSpin     ? detector_.last_sure_movement()
                                                         : detector_.last_movement();
  const Time length = now - since;
  const std::optional<OutsideWait> wait = LookForOutsideWait();
  if (ticker_.is_stopping()) return;
  spell_ = {stillness, since, now + length, wait && stillness != Stillness::kSpin};

  if (spell_.waits_outside) {
    log_.Observe(now, wait->name, wait->pid, length);
    // A server or a notebook idles by design.
    const bool listens = std::string_view(wait->name) == host::kQuietListener;
    if ((listens || std::string_view(wait->name) == host::kQuietService) &&
        stillness != Stillness::kOthersWork && ++notices_ <= kMaxReports) {
      Say(fmt::format("pid {} has waited for {} {}; the job is left running", wait->pid,
                      Seconds(length),
                      listens ? "for clients, and the rest of the job may be idle or hung"
                              : "on a socket that leads to no rank"));
    }
  } else if (stillness == Stillness::kOthersWork) {
    log_.Observe(now, host::kQuietWorkers, 0, length);
  } else if (stillness == Stillness::kBusyDevice) {
    log_.Observe(now, host::kQuietDevice, 0, length);
    Announce(now, fmt::format("no work was seen to finish for {}; the device may still be busy",
                              Seconds(length)));
  } else {
    NoteStall(now);
    Announce(now, "nothing has moved for " + Seconds(length));
  }
}

void StallWatch::RevisitSpell(Time now) {
  const Time length = now - spell_.since;
  if (!spell_.waits_outside) {
    spell_.next_round = now + length;
    TakeRound(now, host::kBecauseOfStall, Everyone(), StackDepth::kPython);
    return;
  }
  spell_.next_round = now + std::min(length, kMaxTrust * options_.stall_after);
  if (LookForOutsideWait() || ticker_.is_stopping()) return;
  // What it waited for has come, however little that moved.
  detector_.NoteMovement(now);
  EndSpell(now, /*has_moved=*/true);
}

void StallWatch::EndSpell(Time now, bool has_moved) {
  log_.Observe(now, host::kStallEnded, 0, now - spell_.since);
  if (has_moved && spell_.was_announced) Say("the job is moving again");
  // The lull's rounds ended when the spell began, and may no longer hold.
  if (has_moved) lull_.equal_rounds = lull_.idle_rounds = 0;
  spell_ = {};
}

// In two rounds of stacks, since a thread that polls is not always in its wait.
std::optional<OutsideWait> StallWatch::LookForOutsideWait() {
  const int64_t rdma_before = RdmaBytes();
  for (int round = 0; round < 2; ++round) {
    if (round > 0 && !ticker_.Sleep(ShortWhile(options_.stall_after))) break;
    const std::vector<ThreadStacks> threads =
        TakeRound(schema::Now(), host::kBecauseOfStall, Everyone(), StackDepth::kWithoutStopping);
    const bool rdma_moves = RdmaBytes() - rdma_before >= kMinRdmaTraffic;
    if (auto wait = FindOutsideWait(DescribeStill(pulses_.roles(), threads, rdma_moves))) {
      return wait;
    }
  }
  return std::nullopt;
}

void StallWatch::NoteStall(Time now) {
  const bool spins = spell_.stillness == Stillness::kSpin;
  log_.Observe(now, host::kStall, 0, now - spell_.since, spins ? host::kBusyStall : "");
  if (!job_.MayWaitForDevice(now)) log_.Observe(now, host::kDeviceNotAwaited, 0, 0);
  for (const auto& [waiter, holder] : LockHolders(ReadKernelFile("/proc/locks"))) {
    if (pulses_.roles().contains(waiter)) log_.Observe(now, host::kLockAwaited, waiter, holder);
  }
  if (const Status& status = pulses_.tcp_status(); !status.ok()) {
    log_.NoteMissing("the kernel's count of traffic over TCP: " + status.message());
  }
  if (!TrafficOf(getpid())) log_.NoteMissing("what processes read and write: /proc has no count");
}

void StallWatch::Announce(Time now, const std::string& news) {
  // Where reads and writes are not counted, any job may be at work.
  const bool kills =
      options_.kill_on_stall && spell_.stillness == Stillness::kComplete && TrafficOf(getpid());
  const bool reports = !kills && ++reports_ <= kMaxReports;
  const std::function<bool()> is_stored = store_all_();
  for (const Time deadline = schema::Now() + kMaxStore; !is_stored() && schema::Now() < deadline;) {
    if (!ticker_.Sleep(kShortPause)) return;
  }
  // All that took time, in which the job may have woken.
  TakePulses(schema::Now());
  const bool spins = spell_.stillness == Stillness::kSpin;
  if ((spins ? detector_.last_sure_movement() : detector_.last_movement()) > now) return;
  if (!reports && !kills) return;
  spell_.was_announced = true;
  Say(news);
  if (reports && options_.claim_report()) PrintReport();
  if (kills) KillJob();
}

void StallWatch::PrintReport() {
  std::vector<std::string> command = options_.report_arguments();
  command.insert(command.begin(), OwnExecutable());
  const HelperOutput report = RunHelpers({command}, kMaxReport, ticker_.is_stopping())[0];
  if (ticker_.is_stopping()) return;
  Say(fmt::format(
      "the report so far\n{}gpurewind: the job is left running; for a fresh report, "
      "run: gpurewind report {}",
      report.out.empty() ? report.err : report.out, ShellWord(options_.trace_name().string())));
}

void StallWatch::KillJob() {
  Say("ending the job, as --stall-kill asks");
  has_killed_ = true;
  const Time now = schema::Now();
  log_.Observe(now, host::kStallKill, 0, SIGTERM);
  TakeRound(now, host::kBecauseOfStall, Everyone(), StackDepth::kNative);
  for (const pid_t pid : Everyone()) {
    kill(pid, SIGTERM);
    kill(pid, SIGCONT);
  }
  // Until the job has ended, which stops this thread.
  for (Time pause = kTimeToClearUp; ticker_.Sleep(pause); pause = kSecond) {
    for (const pid_t pid : Everyone()) kill(pid, SIGKILL);
  }
}

}  // namespace gpurewind::recorder
