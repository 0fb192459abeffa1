#include "cli/commands/report_command.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analysis/diagnose/diagnose.h"
#include "analysis/report/survey.h"
#include "base/lists/coverage_facts.h"
#include "cli/figures_output.h"
#include "cli/host_output.h"
#include "cli/nodes_output.h"
#include "cli/output.h"
#include "cli/output_file.h"
#include "cli/progress.h"
#include "cli/report_html.h"
#include "cli/verdict_output.h"
#include "trace/derived/whole_run.h"
#include "trace/formats/open_trace.h"
#include "trace/model/labels.h"

namespace gpurewind {
namespace {

constexpr size_t kOwnersInText = 5;
constexpr size_t kOwnersInJson = 50;
constexpr size_t kStreamsInText = 6;
// What a report can take in at once, in under 4 GiB.
constexpr int64_t kMostRecords = 16'000'000;

std::span<const MemoryOwner> TopOwners(const DeviceSurvey& device, size_t most) {
  return std::span(device.owners_at_peak).first(std::min(device.owners_at_peak.size(), most));
}

std::string_view MeaningOf(GapKind kind) {
  switch (kind) {
    case GapKind::LostRecords:
      return "lost records";
    case GapKind::DamagedChunk:
      return "damaged data";
    case GapKind::DroppedActivities:
      return "device times that CUPTI dropped";
    case GapKind::NoDeviceTimes:
      return "device times";
    case GapKind::MissedCalls:
      return "calls that bypassed the recorder";
    case GapKind::UnknownEntryPoint:
      return "driver functions of an unknown version";
    case GapKind::NoAllocatorEvents:
      return "the framework's allocator";
    case GapKind::CutOff:
      return "the end";
    case GapKind::Trimmed:
      return "the earlier part of the run";
    case GapKind::NoHostEvidence:
      return "evidence from outside the job";
    case GapKind::NotCaptured:
      return "kernels or data to capture";
    case GapKind::MissingNode:
      return "ranks with no recording";
  }
  return "";
}

// Empty for gpurewind's own traces, whose gaps say it.
std::string LackedByFormat(const Trace& trace) {
  const std::string_view origin = FactOf(trace.facts, kOriginFact);
  if (origin == kRecordedOrigin || origin == kReplayOrigin) return "";
  const Contents contents = ContentsOf(trace);
  return fmt::format("how the job ended, {}{}and the host: this kind of file does not hold them",
                     contents.calls ? "" : "CUDA calls, ",
                     contents.tensor_requests || contents.driver_memory ? "" : "allocations, ");
}

// One line for each kind of gap and reason, however often it occurs.
std::vector<std::string> NotCovered(const Trace& trace) {
  std::map<std::pair<GapKind, StringId>, double> counts;
  const auto add = [&](const std::vector<Gap>& gaps) {
    for (const Gap& gap : gaps) {
      counts[{gap.kind, gap.reason}] += static_cast<double>(std::max<int64_t>(gap.count, 0));
    }
  };
  add(trace.gaps);
  for (const Process& process : trace.processes) add(process.gaps);

  std::vector<std::string> lines;
  for (const auto& [key, count] : counts) {
    std::string& line = lines.emplace_back(MeaningOf(key.first));
    if (count > 0) line += fmt::format(" ({:.0f})", count);
    if (key.second != 0) line += ": " + Printable(trace.names[key.second]);
  }
  for (const Process& process : trace.processes) {
    for (const auto& [key, value] : process.facts) {
      if (key.starts_with(kNotCoveredFactPrefix) &&
          std::ranges::count(lines, Printable(value)) == 0) {
        lines.push_back(Printable(value));
      }
    }
  }
  if (const std::string lacking = LackedByFormat(trace); !lacking.empty()) lines.push_back(lacking);
  return lines;
}

// In how many processes.
int64_t LiftedLimits(const Trace& trace) {
  return std::ranges::count_if(trace.processes, [](const Process& process) {
    return process.facts.contains(kLimitsLiftedFact);
  });
}

Json OwnersJson(const Trace& trace, const DeviceSurvey& figures) {
  Json owners = Json::array();
  for (const MemoryOwner& owner : TopOwners(figures, kOwnersInJson)) {
    const bool known = owner.site != Frame();
    owners.push_back({{"file", known ? Json(trace.names[owner.site.file]) : Json()},
                      {"line", known ? Json(owner.site.line) : Json()},
                      {"function", known ? Json(trace.names[owner.site.function]) : Json()},
                      {"bytes", owner.bytes},
                      {"blocks", owner.blocks}});
  }
  return owners;
}

Json ReportJson(const Trace& trace, const Survey& survey, const Verdict& verdict) {
  Json processes = Json::array();
  for (const Process& process : trace.processes) {
    processes.push_back({{"pid", OrNull(process.pid)},
                         {"parent", OrNull(process.parent)},
                         {"end_ns", OrNull(process.end)},
                         {"rank", OrNull(process.rank)},
                         {"exit_code", OrNull(process.exit_code)},
                         {"signal", OrNull(process.signal)},
                         {"attempt", process.attempt}});
  }
  Json devices = Json::array();
  for (const DeviceSurvey& figures : survey.devices) {
    devices.push_back(DeviceJson(trace, figures));
    devices.back()["owners_at_peak"] = OwnersJson(trace, figures);
    devices.back()["is_window"] = IsWindow(trace.processes[figures.process]);
  }
  const std::optional<Interval>& span = survey.span;
  return {{"version", kJsonVersion},
          {"span_ns", span ? Json(span->length()) : Json()},
          {"lost_events", OrNull(LostEvents(trace))},
          {"verdict", VerdictJson(trace, verdict)},
          {"processes", processes},
          {"devices", devices},
          {"nodes", NodesJson(trace)},
          {"hosts", HostsJson(trace)},
          {"paced_waits", survey.paced_waits},
          {"overdue_waits", survey.overdue_waits},
          {"lifted_limits", LiftedLimits(trace)},
          {"not_covered", NotCovered(trace)}};
}

// "12 kernels, 3 allocations", leaving out what the trace cannot tell.
std::string Known(std::string (*format)(int64_t),
                  std::initializer_list<std::pair<std::optional<int64_t>, const char*>> items) {
  std::vector<std::string> parts;
  for (const auto& [value, word] : items) {
    if (!value) continue;
    std::string& part = parts.emplace_back(format(*value) + ' ' + word);
    if (*value == 1 && part.ends_with('s')) part.pop_back();
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

std::string QueueText(DeviceFigures figures) {
  std::string text = Known(FormatCount, {{figures.peak_in_flight, "in flight"}});
  std::ranges::stable_sort(figures.streams, std::greater(), &StreamFigures::peak_queued);
  for (size_t i = 0; i < std::min(figures.streams.size(), kStreamsInText); ++i) {
    text += fmt::format("{} {}{} on stream {}", i == 0 ? ";" : ",", figures.streams[i].peak_queued,
                        i == 0 ? " queued" : "", figures.streams[i].stream);
  }
  if (figures.streams.size() > kStreamsInText) {
    text += fmt::format(", and {} more", figures.streams.size() - kStreamsInText);
  }
  return text;
}

std::string DeviceText(const Trace& trace, const DeviceSurvey& figures) {
  const Device& device = figures.device;
  std::string text = fmt::format("\nDevice {} of {}", device.ordinal,
                                 LabelInRun(trace, trace.processes[figures.process]));
  if (device.name != 0) text += ": " + Printable(trace.names[device.name]);
  if (device.total_memory >= 0) text += ", " + FormatBytes(device.total_memory);

  std::vector<std::vector<std::string>> rows = {
      {"work", Known(FormatCount, {{figures.steps, "steps"},
                                   {figures.kernels, "kernels"},
                                   {figures.allocations, "allocations"},
                                   {figures.collectives, "collectives"}})},
      {"peak queue", QueueText(figures)},
      {"peak memory", Known(FormatBytes, {{figures.peak_requested, "requested"},
                                          {figures.peak_allocated, "allocated"},
                                          {figures.peak_awaiting, "awaiting"},
                                          {figures.peak_reserved, "reserved"}})}};
  if (figures.estimated_operations > 0) {
    rows.push_back({"device times", fmt::format("estimated for {} of {} operations",
                                                FormatCount(figures.estimated_operations),
                                                FormatCount(figures.operations))});
  }
  const bool is_window = IsWindow(trace.processes[figures.process]);
  if (is_window) {
    rows.push_back(
        {"kept window", "work, queue and awaiting are its own; other peaks, the whole run's"});
  }
  std::erase_if(rows, [](const std::vector<std::string>& row) { return row[1].empty(); });
  text += '\n' + FormatTable(rows, "ll", "  ");

  rows.clear();
  for (const MemoryOwner& owner : TopOwners(figures, kOwnersInText)) {
    rows.push_back(
        {FormatBytes(owner.bytes),
         fmt::format("in {} block{}", FormatCount(owner.blocks), owner.blocks == 1 ? " " : "s"),
         owner.site != Frame() ? CallSite(trace.names, owner.site) : "no Python line"});
  }
  if (rows.empty()) return text;
  return text + (is_window ? "  held at the window's peak\n" : "  held at the peak\n") +
         FormatTable(rows, "rrl", "    ");
}

// What follows the first screen.
std::string DetailsText(const Trace& trace, const Survey& survey, const Verdict& verdict) {
  std::string text = HostText(trace, survey.digests, verdict);
  text += NodesText(trace);
  for (const DeviceSurvey& figures : survey.devices) text += DeviceText(trace, figures);
  if (survey.paced_waits > 0) {
    text +=
        fmt::format("\nQueue limits held the job back {} times", FormatCount(survey.paced_waits));
    text += survey.overdue_waits == 0 ? ".\n"
                                      : fmt::format("; {} of those waits let go at the deadline.\n",
                                                    FormatCount(survey.overdue_waits));
  }
  if (const int64_t lifted = LiftedLimits(trace); lifted > 0) {
    text += fmt::format("The queue limits kept meeting their deadline, and were lifted in {}.\n",
                        Counted(lifted, "process", "es"));
  }
  for (const PinnedPeaks& pinned : survey.pinned) {
    text += fmt::format("\nPinned host memory of {}\n  peak memory  {}\n",
                        ProcessLabel(trace.processes[pinned.process]),
                        Known(FormatBytes, {{pinned.requested, "requested"},
                                            {pinned.awaiting, "awaiting"},
                                            {pinned.reserved, "reserved"}}));
  }
  const std::optional<Interval>& span = survey.span;
  return text + fmt::format("\nSource: {}. Span: {}. Lost events: {}.\n",
                            Printable(FactOf(trace.facts, kOriginFact)),
                            span ? FormatDuration(span->length()) : "unknown",
                            CountOrUnknown(LostEvents(trace)));
}

// Where the long tables were dropped, those of the ranks that matter most are read again.
std::string Timelines(const std::string& path, ReadOptions options, const Trace& trace,
                      const Survey& survey, const Verdict& verdict) {
  const Process* failed =
      verdict.place.process != kNoIndex ? &trace.processes[verdict.place.process] : nullptr;
  if (!survey.tables_were_dropped) return DevicesHtml(trace, verdict, failed);
  const Process* first =
      survey.devices.empty() ? nullptr : &trace.processes[survey.devices[0].process];
  if (const Process* drawn = failed != nullptr && failed->rank ? failed : first;
      drawn && drawn->rank) {
    options.selection.ranks = {*drawn->rank};
  }
  options.before_dropping = nullptr;
  const Result<Trace> again = OpenTrace(path, options);
  return again.ok() ? DevicesHtml(*again, verdict, failed) : "";
}

}  // namespace

int RunReport(const ReportOptions& options) {
  std::string input = options.trace;
  std::string output = options.html.value_or("");
  // In "report --html TRACE", the word after the flag is the trace.
  if (input.empty()) input.swap(output);
  if (input.empty()) return Fail(Status::Error("report needs a trace"), kWrongUsage);
  if (!output.empty() && !options.output.empty()) {
    return Fail(Status::Error("-o and --html both name a file"), kWrongUsage);
  }
  if (output.empty()) output = options.output.empty() ? kStandardOutput : options.output;
  if (const Status safe = CheckOutput(output, input); !safe.ok()) return Fail(safe, kWrongUsage);

  Survey survey;
  const ReadOptions reading{.selection = options.selection,
                            .most_records = std::min(kMostRecords, DefaultMostRecords()),
                            .before_dropping = std::bind_front(&Survey::AddProcess, &survey)};
  const Result<Trace> trace = OpenAndWarn(input, reading);
  if (!trace.ok()) return Fail(trace.status());
  std::optional<Busy> busy("looking for the cause");
  survey.Finish(*trace);
  const Verdict verdict =
      Diagnose(*trace, survey.digests,
               survey.tables_were_dropped ? CheckAdvice::kNo : CheckAdvice::kByReplay);
  std::string report;
  if (options.json) {
    report = FormatJson(ReportJson(*trace, survey, verdict));
  } else if (options.html) {
    report =
        ReportHtml(verdict, NotCovered(*trace), Timelines(input, reading, *trace, survey, verdict),
                   DetailsText(*trace, survey, verdict));
  } else {
    report = VerdictText(verdict, NotCovered(*trace)) + DetailsText(*trace, survey, verdict);
  }
  busy.reset();
  const Status written = WriteOutput(output, [&](std::ostream& file) { file << report; });
  return written.ok() ? 0 : Fail(written);
}

}  // namespace gpurewind
