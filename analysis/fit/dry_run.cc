#include "analysis/fit/dry_run.h"

#include <fmt/format.h>

#include <map>

#include "analysis/advice/replay_advice.h"
#include "analysis/diagnose/host/error_output.h"
#include "base/kernel_text.h"
#include "base/lists/host_evidence.h"
#include "base/lists/model_facts.h"
#include "schema/scopes/phases.h"
#include "trace/derived/endings.h"
#include "trace/model/labels.h"

namespace gpurewind::analysis {
namespace {

// Saving a large model reads many values too, but in one burst.
constexpr Time kMinLoop = 15 * kSecond;
constexpr int64_t kMinSecondsWithReads = 8;
constexpr size_t kLastLinesShown = 12;

// By thread, in order.
std::map<int64_t, std::vector<const Call*>> DownloadsOf(const Process& process,
                                                        const Names& names) {
  std::map<int64_t, std::vector<const Call*>> downloads;
  for (const Operation& operation : process.operations) {
    if (operation.call == kNoIndex || !names[operation.name].starts_with("Memcpy DtoH")) continue;
    const Call& call = process.calls[operation.call];
    downloads[process.threads[call.thread].id].push_back(&call);
  }
  return downloads;
}

// The two clocks may differ by a little.
const Call* Nearest(std::span<const Call* const> calls, Time time) {
  const auto after = std::ranges::upper_bound(calls, time, {}, &Call::start);
  if (after == calls.begin()) return calls.empty() ? nullptr : *after;
  const Call* before = *std::prev(after);
  return after != calls.end() && (*after)->start - time < time - std::min(before->end, time)
             ? *after
             : before;
}

}  // namespace

void ParseReads(int32_t pid, std::string_view text, std::vector<UncomputedRead>& reads) {
  for (const std::string_view line : SplitAt('\n', text)) {
    const std::vector<std::string_view> words = SplitAt(' ', line);
    if (words.size() != 3) continue;
    const auto* kind = std::ranges::find(kValueKindWords, words[2]);
    if (kind == std::end(kValueKindWords)) continue;
    reads.push_back({pid, LeadingNumber(words[0]).value_or(0), LeadingNumber(words[1]).value_or(0),
                     static_cast<ValueKind>(kind - kValueKindWords)});
  }
}

std::set<ValueKind> KindsRead(const DryRun& run) {
  std::set<ValueKind> kinds;
  for (const UncomputedRead& read : run.reads) kinds.insert(read.kind);
  return kinds;
}

std::vector<std::string> UncomputedLines(const DryRun& run, std::optional<ValueKind> kind) {
  const Names& names = run.trace.names;
  std::vector<std::string> lines;
  std::set<StackId> seen;
  for (const Process& process : run.trace.processes) {
    auto downloads = DownloadsOf(process, names);
    for (const UncomputedRead& read : run.reads) {
      if (read.pid != process.pid || read.kind != kind.value_or(read.kind)) continue;
      const Call* call = Nearest(downloads[read.thread], read.time);
      if (call == nullptr || !seen.insert(call->stack).second) continue;
      std::string line = CallSite(names, call->stack);
      if (line.empty()) line = "no Python line";
      if (std::ranges::count(lines, line) == 0) lines.push_back(std::move(line));
    }
  }
  return lines;
}

bool LoopsOnUncomputedValue(const DryRun& run) {
  return std::ranges::any_of(run.trace.processes, [&](const Process& process) {
    Time progress = 0;
    for (const Range& range : process.ranges) {
      if (schema::PhaseOf(range.kind) != Phase::Unknown) progress = std::max(progress, range.start);
    }
    std::set<int64_t> seconds;
    for (const UncomputedRead& read : run.reads) {
      if (read.pid == process.pid && read.time > progress) seconds.insert(read.time / kSecond);
    }
    return !process.end && std::ssize(seconds) >= kMinSecondsWithReads &&
           *seconds.rbegin() - *seconds.begin() >= kMinLoop / kSecond;
  });
}

std::vector<std::string> LastLines(const DryRun& run) {
  std::vector<const Observation*> lines;
  for (const Session& session : run.trace.sessions) {
    for (const Observation& seen : session.observations) {
      if (run.trace.names[seen.name] == host::kStderrLine) lines.push_back(&seen);
    }
  }
  std::ranges::stable_sort(lines, {}, &Observation::time);
  std::vector<std::string> texts;
  for (const Observation* line : std::span(lines).last(std::min(lines.size(), kLastLinesShown))) {
    texts.push_back(Shortened(run.trace.names[line->text]));
  }
  return texts;
}

bool WasEndedEarly(const Process& process) { return process.facts.contains(kEndedAfterStepsFact); }

std::string WhyCutShort(const DryRun& run) {
  const Trace& trace = run.trace;
  if (!run.cap.empty()) {
    return fmt::format("the job was ended {}{}{}", run.cap, run.stack != 0 ? ", in " : "",
                       CallSite(trace.names, run.stack));
  }
  // A launcher or a worker may well complain once the trainers are gone. What comes after them may
  // fail for want of their checkpoint, and need more than they did.
  Time ended = kNever;
  for (const Process& process : trace.processes) {
    if (WasEndedEarly(process)) ended = std::min(ended, process.end.value_or(kNever));
  }
  const auto fails = [&](const Process& process) {
    const bool is_main = process.is_job || process.rank;
    return Failed(process) &&
           (!process.memory.empty() ||
            (ended == kNever ? is_main : process.is_job || process.start > ended));
  };
  if (std::ranges::none_of(trace.processes, fails)) return "";
  const Verdict verdict = Diagnose(trace, CheckAdvice::kNo);
  std::string summary = verdict.summary;
  if (summary.ends_with('.')) summary.pop_back();
  if (constexpr std::string_view kStart = "The job failed: "; summary.starts_with(kStart)) {
    summary.erase(0, kStart.size());
  }
  return fmt::format("on the stand-in, {}{}", summary,
                     verdict.cause ? ": " + verdict.cause->text : "");
}

}  // namespace gpurewind::analysis
