#include "analysis/report/host_rows.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "analysis/diagnose/host/stacks.h"
#include "base/lists/host_evidence.h"
#include "trace/model/labels.h"

namespace gpurewind::analysis {
namespace {

constexpr size_t kLinesInTail = 12;
constexpr size_t kLinesOfHost = 200;
constexpr size_t kPythonFramesInGroup = 16;
constexpr size_t kNativeFramesInGroup = 8;

using ProcessKey = std::pair<Index, int32_t>;  // session and pid

ProcessKey SessionAndPid(const ProcessInfo& process) {
  return {process.session, process.pid.value_or(0)};
}

std::vector<CodeLine> CodeLinesOf(const Names& names, StackId stack) {
  std::vector<CodeLine> lines;
  for (const Frame& frame : names.stack(stack)) lines.push_back(CodeLineOf(names, frame));
  return lines;
}

HostRow HostRowOf(const Names& names, const Session& session) {
  HostRow row{.host = std::string(names[session.host]), .stats = HostStatsOf(names, session)};
  if (const std::string_view cgroup = FactOf(session.facts, host::kCgroupFact); !cgroup.empty()) {
    row.cgroup = cgroup;
  }
  for (const Observation* line : LastLines(names, session, std::nullopt, kLinesOfHost)) {
    row.stderr_lines.push_back({line->pid, line->time, std::string(names[line->text])});
  }
  for (const ThreadHistory& thread : ThreadsAtLastStall(names, session)) {
    const ThreadSample& last = *thread.last;
    row.threads.push_back(
        {last.pid, last.thread_id != 0 ? std::optional(last.thread_id) : std::nullopt,
         std::string(names[last.thread_name]), std::string(names[last.state]),
         CodeLinesOf(names, last.python_stack), CodeLinesOf(names, thread.native_stack)});
  }
  return row;
}

ProcessRow ProcessRowOf(const Job& job, const ProcessInfo& process, bool was_restarted,
                        const std::vector<HostRow>& hosts) {
  ProcessRow row{.pid = process.pid,
                 .parent = process.parent,
                 .rank = process.rank,
                 .exit_code = process.exit_code,
                 .signal = process.signal,
                 .end = process.end,
                 .attempt = process.attempt,
                 .label = ProcessLabel(process),
                 .label_in_run = ProcessLabel(process),
                 .command = std::string(job.trace.names[process.command])};
  // A launcher outlives its attempts.
  if (was_restarted && (process.rank || !process.is_job)) {
    row.label_in_run += fmt::format(", attempt {}", process.attempt);
  }
  if (process.session < hosts.size()) {
    const std::map<int32_t, int64_t>& peaks = hosts[process.session].stats.peak_proportional;
    const auto peak = peaks.find(process.pid.value_or(0));
    if (peak != peaks.end()) row.peak_host_memory = peak->second;
  }
  for (const Stream& stream : process.streams) row.stream_ids.push_back(stream.id);
  return row;
}

// Children follow their parents.
std::vector<TreeRow> AsTree(const std::vector<const Member*>& shown) {
  std::set<ProcessKey> known;
  for (const Member* member : shown) known.insert(SessionAndPid(member->process));
  std::multimap<ProcessKey, const Member*> children;
  std::vector<std::pair<const Member*, size_t>> waiting;
  for (const Member* member : std::views::reverse(shown)) {
    const ProcessKey parent(member->process.session, member->process.parent.value_or(-1));
    if (known.contains(parent) && !member->process.is_job) {
      children.emplace(parent, member);
    } else {
      waiting.emplace_back(member, 0);
    }
  }
  std::vector<TreeRow> tree;
  while (!waiting.empty()) {
    const auto [member, depth] = waiting.back();
    waiting.pop_back();
    tree.push_back({member->index, depth});
    const auto [first, end] = children.equal_range(SessionAndPid(member->process));
    for (auto child = first; child != end; ++child) waiting.emplace_back(child->second, depth + 1);
    children.erase(first, end);
  }
  // Reused pids can make a process its own ancestor.
  for (const auto& [parent, member] : children) tree.push_back({member->index, 0});
  return tree;
}

void AddTree(const Job& job, Report& report) {
  std::vector<const Member*> shown;
  std::vector<Time> deaths;
  for (const Member& member : job.members) {
    const ProcessInfo& process = member.process;
    if (!process.end && process.command == 0) continue;
    if (!member.Matters() && !Failed(process)) {
      ++report.helpers;
      continue;
    }
    shown.push_back(&member);
    if (Failed(process) && process.end) deaths.push_back(*process.end);
  }
  std::ranges::sort(deaths);
  report.tree = AsTree(shown);
  for (TreeRow& row : report.tree) {
    const ProcessInfo& process = *job.processes[row.process];
    row.ending = !process.end && job.IsStillRunning() ? "is running" : HowItEnded(process);
    if (deaths.size() > 1 && Failed(process) && process.end) {
      row.after_first_death = *process.end - deaths.front();
    }
  }
}

std::vector<NodeRow> NodeRows(const Job& job) {
  std::vector<NodeRow> rows;
  for (const Node& node : NodesOf(job.trace)) {
    NodeRow row{.host = std::string(job.trace.names[node.host]), .clock = node.clock};
    for (const ProcessInfo* process : job.processes) {
      if (process->rank && std::ranges::count(node.sessions, process->session) > 0) {
        row.ranks.insert(*process->rank);
      }
    }
    rows.push_back(std::move(row));
  }
  return rows;
}

StderrTail TailOfStderr(const Job& job, Index failed) {
  const ProcessInfo* process = failed != kNoIndex ? job.processes[failed] : nullptr;
  const Index index = process != nullptr ? process->session : 0;
  if (index >= job.trace.sessions.size()) return {};
  const Names& names = job.trace.names;
  const Session& session = job.trace.sessions[index];
  StderrTail tail;
  auto lines = LastLines(names, session, process ? process->pid : std::nullopt, kLinesInTail);
  if (process != nullptr && !lines.empty()) {
    tail.process = failed;
  } else {
    lines = LastLines(names, session, std::nullopt, kLinesInTail);
  }
  for (const Observation* line : lines) tail.lines.emplace_back(names[line->text]);
  return tail;
}

void AddFrames(const Names& names, std::span<const Frame> frames, size_t most,
               std::vector<std::string>& lines) {
  for (const Frame& frame : frames.first(std::min(frames.size(), most))) {
    lines.push_back(FrameText(names, frame));
  }
  if (frames.size() > most) lines.push_back(fmt::format("and {} more", frames.size() - most));
}

// Main threads come first, and those without Python last.
std::vector<StackGroup> GroupStacks(const Job& job) {
  const Names& names = job.trace.names;
  std::map<ProcessKey, std::string> labels;
  for (const ProcessInfo* process : job.processes)
    labels[SessionAndPid(*process)] = ProcessLabel(*process);
  std::multimap<int, StackGroup> ordered;
  std::map<std::vector<std::string>, StackGroup*> groups;
  for (Index index = 0; index < job.trace.sessions.size(); ++index) {
    for (const ThreadHistory& thread : ThreadsAtLastStall(names, job.trace.sessions[index])) {
      const ThreadSample& last = *thread.last;
      const std::span<const Frame> python = OwnFrames(names, last.python_stack);
      std::vector<std::string> frames;
      AddFrames(names, FramesAbovePython(names, thread.native_stack), kNativeFramesInGroup, frames);
      AddFrames(names, python, kPythonFramesInGroup, frames);
      if (frames.empty()) continue;
      StackGroup*& group = groups[frames];
      if (group == nullptr) {
        const auto label = labels.try_emplace({index, last.pid}, fmt::format("pid {}", last.pid));
        const bool is_shell = python.empty() && names[last.state].ends_with("do_wait");
        const int order = thread.is_main() && !is_shell ? 0 : python.empty() ? 2 : 1;
        const std::string title = fmt::format("{}, thread '{}' ({})", label.first->second,
                                              names[last.thread_name], names[last.state]);
        group = &ordered.emplace(order, StackGroup{Printable(title), frames})->second;
      }
      ++group->threads;
    }
  }
  const auto values = std::views::values(ordered);
  return {values.begin(), values.end()};
}

}  // namespace

CodeLine CodeLineOf(const Names& names, const Frame& frame) {
  return {std::string(names[frame.file]), frame.line, std::string(names[frame.function])};
}

void AddHostRows(const Job& job, Report& report) {
  for (const Session& session : job.trace.sessions) {
    report.hosts.push_back(HostRowOf(job.trace.names, session));
  }
  const bool was_restarted = std::ranges::any_of(job.processes, &ProcessInfo::attempt);
  for (const ProcessInfo* process : job.processes) {
    report.processes.push_back(ProcessRowOf(job, *process, was_restarted, report.hosts));
  }
  AddTree(job, report);
  report.nodes = NodeRows(job);
  if (report.verdict.kind == VerdictKind::kHealthy) return;
  report.stacks = GroupStacks(job);
  report.stderr_tail = TailOfStderr(job, report.verdict.place.process);
}

}  // namespace gpurewind::analysis
