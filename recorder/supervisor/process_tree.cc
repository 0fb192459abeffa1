#include "recorder/supervisor/process_tree.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/lists/host_evidence.h"
#include "base/lists/launch_facts.h"
#include "recorder/supervisor/launch.h"
#include "recorder/supervisor/proc_files.h"
#include "recorder/supervisor/watch/helper_commands.h"
#include "recorder/supervisor/watch/process_usage.h"
#include "schema/rings/ring_layout.h"

namespace gpurewind::recorder {
namespace {

constexpr Time kListedAfter = 10'000'000'000;
constexpr Time kListedOnFailureAfter = 200'000'000;
constexpr Time kMaxNoticeDelay = 500'000'000;

}  // namespace

void ProcessTree::AddJob(pid_t pid, Time start, const std::vector<std::string>& command) {
  const std::string text = fmt::format("{}", fmt::join(command, " "));
  writer_.Write(schema::kDefinitionRing,
                schema::ProcessStart(start, pid, getpid(), -1, writer_.Text(text), true));
  entries_[pid] = {.first_seen = start, .is_listed = true};
  unrecorded_.Start([this] { return Find({}); });
}

void ProcessTree::Note(const ProcessNotice& notice) {
  if (notice.kind == ProcessNotice::Kind::kRecording) {
    // It has written its own start; ours adds an earlier time, if we saw it earlier.
    Entry& entry = entries_[notice.pid];
    if (entry.has_ended) entry = {};
    if (!entry.is_listed && entry.first_seen != 0) List(notice.pid, entry);
    entry.is_listed = true;
    entry.records = true;
    has_recorded_ = true;
    return;
  }
  // A short command that no scan has seen still matters if it was killed outright, or crashed.
  if (notice.signal != 0 && notice.signal != SIGPIPE && notice.signal != SIGTERM &&
      !IsHelper(notice.pid)) {
    entries_.try_emplace(notice.pid, Entry{.first_seen = notice.time});
  }
  const auto found = entries_.find(notice.pid);
  if (found == entries_.end()) return;
  Entry& entry = found->second;
  const bool failed_at_work =
      notice.exit_code > 0 && notice.time - entry.first_seen >= kListedOnFailureAfter;
  if (!entry.is_listed && (notice.signal != 0 || failed_at_work)) List(notice.pid, entry);
  End(notice.pid, entry, notice.time, notice.exit_code, notice.signal);
}

Parents ProcessTree::Find(const Parents& known) const {
  return FindDescendants(
      getpid(), [this](pid_t pid) { return pid == ignored_ || IsHelper(pid); }, known);
}

std::vector<pid_t> ProcessTree::Living() const {
  std::vector<pid_t> pids = PidsOf(Find(parents_));
  std::erase_if(pids, [](pid_t pid) {
    const std::optional<ProcessStatus> status = StatusOf(pid);
    return !status || status->wait_status;
  });
  return pids;
}

Parents ProcessTree::Scan() {
  const Time now = schema::Now();
  const Parents& parents = parents_ = Find(parents_);
  unrecorded_.Look(parents);
  for (const std::string& finding : unrecorded_.TakeFindings()) {
    WriteGap(schema::GapKind::MissedCalls, finding);
  }
  for (const auto& [pid, parent] : parents) {
    Entry& entry = entries_[pid];
    entry.missing_since = kNever;
    if (entry.is_listed || entry.has_ended) continue;
    if (entry.first_seen == 0) {
      entry.first_seen = now;
      entry.parent = parent;
    }
    // Read each time, since the process may be about to exec. A zombie has neither.
    if (std::string command = CommandOf(pid); !command.empty()) {
      entry.command = std::move(command);
      // A worker inherits its parent's rank, and is not a second copy of it.
      const int32_t rank = RankOf(pid);
      entry.rank = rank != RankOf(parent) ? rank : -1;
    }
    if (entry.rank >= 0 || now - entry.first_seen >= kListedAfter) List(pid, entry);
  }
  for (auto item = entries_.begin(); item != entries_.end();) {
    auto& [pid, entry] = *item;
    // The list of children can miss a live one, and a parent's notice may be on its way.
    const bool is_missing =
        !parents.contains(pid) && access(fmt::format("/proc/{}", pid).c_str(), F_OK) != 0;
    if (is_missing) entry.missing_since = std::min(entry.missing_since, now);
    const bool is_gone = is_missing && now - entry.missing_since >= kMaxNoticeDelay;
    if (is_gone) End(pid, entry, entry.missing_since, -1, 0);
    item = is_gone ? entries_.erase(item) : std::next(item);
  }
  return parents;
}

void ProcessTree::Finish() {
  unrecorded_.Stop();
  Scan();
  NoteLeftRunning();
  for (auto& [pid, entry] : entries_) {
    if (entry.missing_since != kNever) End(pid, entry, entry.missing_since, -1, 0);
  }
}

void ProcessTree::NoteLeftRunning() {
  std::vector<pid_t> unfollowed;
  for (const pid_t pid : Living()) {
    const Entry& entry = entries_[pid];
    const Time since = entry.first_seen != 0 ? entry.first_seen : schema::Now();
    writer_.Write(schema::kDefinitionRing,
                  schema::Observation(since, 0, writer_.Text(host::kLeftRunning), 0, pid));
    if (!entry.records) unfollowed.push_back(pid);
  }
  if (unfollowed.empty()) return;
  // Where nothing has used CUDA yet, the job's real work is likely still to come.
  WriteGap(
      has_recorded_ ? schema::GapKind::NoHostEvidence : schema::GapKind::MissedCalls,
      fmt::format("pid {}{} outlived the recording, so later CUDA work there is not recorded",
                  unfollowed[0],
                  unfollowed.size() > 1 ? fmt::format(" and {} more", unfollowed.size() - 1) : ""));
}

void ProcessTree::WriteGap(schema::GapKind kind, const std::string& reason) {
  writer_.Write(schema::kDefinitionRing,
                schema::Gap(schema::Now(), kNever, kUnknownSize, writer_.Text(reason), kind));
}

void ProcessTree::List(pid_t pid, Entry& entry) {
  entry.is_listed = true;
  writer_.Write(schema::kDefinitionRing,
                schema::ProcessStart(entry.first_seen, pid, entry.parent, entry.rank,
                                     writer_.Text(entry.command), false));
  if (const int32_t size = entry.rank >= 0 ? FromEnvironment(pid, WorldSizeFrom) : -1; size > 0) {
    writer_.Write(
        schema::kDefinitionRing,
        schema::Observation(entry.first_seen, size, writer_.Text(kWorldSizeSeen), 0, pid));
  }
}

void ProcessTree::End(pid_t pid, Entry& entry, Time time, int32_t exit_code, int32_t signal) {
  if (std::exchange(entry.has_ended, true) || !entry.is_listed) return;
  writer_.Write(schema::kDefinitionRing, schema::ProcessEnd(time, pid, exit_code, signal));
}

}  // namespace gpurewind::recorder
