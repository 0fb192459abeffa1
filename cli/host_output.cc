#include "cli/host_output.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/diagnose/host/error_output.h"
#include "analysis/diagnose/host/host_stats.h"
#include "analysis/diagnose/host/stacks.h"
#include "base/lists/host_evidence.h"
#include "cli/nodes_output.h"
#include "cli/output.h"
#include "trace/derived/endings.h"
#include "trace/model/labels.h"

namespace gpurewind {
namespace {

constexpr size_t kLongestCommand = 50;
constexpr size_t kDeepestIndent = 6;
constexpr size_t kLinesInText = 12;
constexpr size_t kLinesInJson = 200;
constexpr size_t kStacksInText = 8;
constexpr size_t kPythonFramesInText = 16;
constexpr size_t kNativeFramesInText = 8;

using ProcessKey = std::pair<Index, int32_t>;  // session and pid

// With the program's name in place of its path, which in a virtual environment fills the line.
std::string ShortCommand(std::string_view command) {
  command.remove_prefix(command.substr(0, command.find(' ')).rfind('/') + 1);
  return Printable(command.substr(0, kLongestCommand)) +
         (command.size() > kLongestCommand ? "..." : "");
}

// Children follow their parents, and each has its depth.
std::vector<std::pair<const Process*, size_t>> AsTree(const std::vector<const Process*>& shown) {
  std::set<ProcessKey> known;
  for (const Process* process : shown) known.emplace(process->session, process->pid.value_or(0));
  std::multimap<ProcessKey, const Process*> children;
  std::vector<std::pair<const Process*, size_t>> waiting;
  for (auto process = shown.rbegin(); process != shown.rend(); ++process) {
    const ProcessKey parent((*process)->session, (*process)->parent.value_or(-1));
    if (known.contains(parent) && !(*process)->is_job) {
      children.emplace(parent, *process);
    } else {
      waiting.emplace_back(*process, 0);
    }
  }
  std::vector<std::pair<const Process*, size_t>> tree;
  while (!waiting.empty()) {
    const auto [process, depth] = tree.emplace_back(waiting.back());
    waiting.pop_back();
    const auto [first, end] = children.equal_range({process->session, process->pid.value_or(0)});
    for (auto child = first; child != end; ++child) waiting.emplace_back(child->second, depth + 1);
    children.erase(first, end);
  }
  // Reused pids can make a process its own ancestor.
  for (const auto& [parent, process] : children) tree.emplace_back(process, 0);
  return tree;
}

std::string ProcessesText(const Trace& trace, std::span<const Digest> digests) {
  size_t helpers = 0;
  std::vector<const Process*> shown;
  std::vector<Time> deaths;
  for (const Process& process : trace.processes) {
    if (!process.end && process.command == 0) continue;
    const bool made_calls = digests[&process - trace.processes.data()].call_count > 0;
    if (!process.is_job && !made_calls && !process.rank && !Failed(process)) {
      ++helpers;
      continue;
    }
    shown.push_back(&process);
    if (Failed(process) && process.end) deaths.push_back(*process.end);
  }
  if (shown.empty()) return "";

  std::map<ProcessKey, int64_t> peaks;
  for (Index index = 0; index < trace.sessions.size(); ++index) {
    const HostFigures figures = HostFiguresOf(trace.names, trace.sessions[index]);
    for (const auto& [pid, peak] : figures.peak_proportional) peaks[{index, pid}] = peak;
  }
  const Time first_death = deaths.empty() ? 0 : std::ranges::min(deaths);
  std::vector<std::vector<std::string>> rows;
  for (const auto& [process, depth] : AsTree(shown)) {
    std::string ending = HowItEnded(*process);
    if (!process->end && trace.facts.contains(kStillRecordingFact)) ending = "is running";
    if (deaths.size() > 1 && Failed(*process) && process->end) {
      ending += *process->end == first_death
                    ? ", first"
                    : fmt::format(", {} later", FormatDuration(*process->end - first_death));
    }
    const auto peak = peaks.find({process->session, process->pid.value_or(0)});
    rows.push_back(
        {std::string(2 * std::min(depth, kDeepestIndent), ' ') + LabelInRun(trace, *process),
         ending, peak != peaks.end() ? FormatBytes(peak->second) : "",
         ShortCommand(trace.names[process->command])});
  }
  return fmt::format("\nProcesses{}\n", peaks.empty() ? "" : ", with their peak host memory") +
         FormatTable(rows, "llrl", "  ") +
         (helpers > 0 ? fmt::format("  and {} more that made no CUDA call\n", helpers) : "");
}

// That of the process that failed; if it said nothing, the whole job's.
std::string StderrText(const Trace& trace, const Verdict& verdict) {
  const Process* failed =
      verdict.place.process != kNoIndex ? &trace.processes[verdict.place.process] : nullptr;
  const Index index = failed != nullptr ? failed->session : 0;
  if (index >= trace.sessions.size()) return "";
  const Session& session = trace.sessions[index];
  auto lines = LastLines(trace.names, session, failed ? failed->pid : std::nullopt, kLinesInText);
  const bool is_own = failed != nullptr && !lines.empty();
  if (!is_own) lines = LastLines(trace.names, session, std::nullopt, kLinesInText);
  if (lines.empty()) return "";
  std::string text =
      fmt::format("\nThe end of {}'s standard error\n", is_own ? ProcessLabel(*failed) : "the job");
  for (const Observation* line : lines) text += "  | " + Shortened(trace.names[line->text]) + '\n';
  return text;
}

std::string FramesText(const Names& names, std::span<const Frame> frames, size_t most) {
  std::string text;
  for (const Frame& frame : frames.first(std::min(frames.size(), most))) {
    text += "    " + FrameText(names, frame) + '\n';
  }
  return frames.size() > most ? text + fmt::format("    and {} more\n", frames.size() - most)
                              : text;
}

// Threads with the same stack share an entry. Main threads come first, and those without Python
// last.
std::string StacksText(const Trace& trace) {
  struct Group {
    int order = 0;
    std::string title;
    std::string frames;
    size_t count = 0;
  };
  const Names& names = trace.names;
  std::map<ProcessKey, std::string> labels;
  for (const Process& process : trace.processes) {
    labels[{process.session, process.pid.value_or(0)}] = ProcessLabel(process);
  }
  std::vector<Group> groups;
  std::map<std::string, size_t> places;
  for (Index index = 0; index < trace.sessions.size(); ++index) {
    for (const ThreadHistory& thread : ThreadsAtLastStall(names, trace.sessions[index])) {
      const ThreadSample& last = *thread.last;
      const std::string python =
          FramesText(names, OwnFrames(names, last.python_stack), kPythonFramesInText);
      const std::string frames =
          FramesText(names, FramesAbovePython(names, thread.native_stack), kNativeFramesInText) +
          python;
      if (frames.empty()) continue;
      const auto [place, is_new] = places.try_emplace(frames, groups.size());
      const auto label = labels.try_emplace({index, last.pid}, fmt::format("pid {}", last.pid));
      if (is_new) {
        const bool is_shell = python.empty() && names[last.state].ends_with("do_wait");
        groups.push_back({thread.is_main() && !is_shell ? 0 : (python.empty() ? 2 : 1),
                          Printable(fmt::format("{}, thread '{}' ({})", label.first->second,
                                                names[last.thread_name], names[last.state])),
                          frames});
      }
      ++groups[place->second].count;
    }
  }
  if (groups.empty()) return "";
  std::ranges::stable_sort(groups, {}, &Group::order);
  std::string text = "\nStacks at the last stall, innermost frame first\n";
  for (const Group& group : std::span(groups).first(std::min(groups.size(), kStacksInText))) {
    text += fmt::format("  {}{}\n{}", group.title,
                        group.count > 1 ? fmt::format(", and {} like it", group.count - 1) : "",
                        group.frames);
  }
  if (groups.size() > kStacksInText) {
    text +=
        fmt::format("  and {} other stacks, which --json gives\n", groups.size() - kStacksInText);
  }
  return text;
}

Json StacksJson(const Trace& trace, const Session& session) {
  const Names& names = trace.names;
  Json threads = Json::array();
  for (const ThreadHistory& thread : ThreadsAtLastStall(names, session)) {
    const ThreadSample& last = *thread.last;
    Json python;
    for (const Frame& frame : names.stack(last.python_stack)) {
      python.push_back(
          {{"file", names[frame.file]}, {"line", frame.line}, {"function", names[frame.function]}});
    }
    Json native;
    for (const Frame& frame : names.stack(thread.native_stack)) {
      native.push_back({{"module", names[frame.file]}, {"function", names[frame.function]}});
    }
    threads.push_back({{"pid", last.pid},
                       {"thread", last.thread_id != 0 ? Json(last.thread_id) : Json()},
                       {"name", names[last.thread_name]},
                       {"state", names[last.state]},
                       {"python", python},
                       {"native", native}});
  }
  return threads;
}

}  // namespace

std::string HostText(const Trace& trace, std::span<const Digest> digests, const Verdict& verdict) {
  std::string processes = ProcessesText(trace, digests);
  if (verdict.kind == "healthy") return processes;
  return processes + StacksText(trace) + StderrText(trace, verdict);
}

Json HostsJson(const Trace& trace) {
  Json hosts = Json::array();
  for (const Session& session : trace.sessions) {
    const HostFigures figures = HostFiguresOf(trace.names, session);
    Json memory = Json::array();
    for (const auto& [pid, peak] : figures.peak_proportional) {
      memory.push_back({{"pid", pid}, {"peak_proportional", peak}});
    }
    Json lines = Json::array();
    for (const Observation* line : LastLines(trace.names, session, std::nullopt, kLinesInJson)) {
      lines.push_back(
          {{"pid", line->pid}, {"time_ns", line->time}, {"text", trace.names[line->text]}});
    }
    const std::string_view cgroup = FactOf(session.facts, host::kCgroupFact);
    hosts.push_back({{"host", trace.names[session.host]},
                     {"cgroup", cgroup.empty() ? Json() : Json(cgroup)},
                     {"memory_limit", OrNull(figures.memory_limit)},
                     {"oom_kills", OrNull(figures.oom_kills)},
                     {"least_available", OrNull(figures.least_available)},
                     {"shm_total", OrNull(figures.shm_total)},
                     {"peak_shm_used", OrNull(figures.peak_shm_used)},
                     {"memory", memory},
                     {"stderr", lines},
                     {"stacks", StacksJson(trace, session)}});
  }
  return hosts;
}

}  // namespace gpurewind
