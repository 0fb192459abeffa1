#include "cli/report_html.h"

#include <fmt/format.h>

#include <algorithm>

#include "cli/timeline_svg.h"
#include "cli/verdict_output.h"
#include "trace/derived/device_stats.h"
#include "trace/model/labels.h"

namespace gpurewind {
namespace {

constexpr size_t kMostDevicesDrawn = 8;

constexpr char kHead[] = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2229; background: #fff; max-width: 62em;
  margin: 1.5em auto; padding: 0 1em; overflow-wrap: anywhere; }
h1 { font-size: 1.35em; margin: .3em 0; }
h2 { font-size: 1.05em; margin: 1.3em 0 .3em; border-bottom: 1px solid #d8dde3; }
h3 { font-size: 1em; margin: 1em 0 0; }
.kind { display: inline-block; margin: 0; padding: .15em .7em; border-radius: .3em; color: #fff;
  background: #b3261e; font-weight: 600; }
.kind.healthy { background: #1e6b3a; }
.kind.unknown { background: #5a6470; }
table { border-collapse: collapse; }
td { padding: .1em 1em .1em 0; vertical-align: baseline; }
td.size { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
td.basis { width: 5.5em; font-size: .85em; white-space: nowrap; }
.observed { color: #1e6b3a; } .inferred { color: #8a5a00; } .simulated { color: #2456b3; }
ul { margin: 0; padding-left: 1.2em; }
pre { font-size: .85em; overflow-x: auto; margin: 0; }
figure { margin: .5em 0; }
svg { width: 100%; } svg text { font-size: 11px; fill: #5a6470; }
.key { display: inline-block; width: .8em; height: .8em; margin: 0 .3em 0 .8em; }
.live, .flight { fill: #2f6fb5; background: #2f6fb5; }
.awaiting { fill: #f0a030; background: #f0a030; }
.cached, .reserved { fill: #cfd6de; background: #cfd6de; }
path.grid { stroke: #1c2229; stroke-opacity: .12; }
path.capacity { stroke: #1c2229; stroke-dasharray: 5 4; }
path.failure { stroke: #b3261e; stroke-width: 1.5; } svg text.failure { fill: #b3261e; }
</style>
)";

std::string BasisCell(Basis basis) {
  return fmt::format(R"(<td class="basis {0}">{0}</td>)", NameOf(basis));
}

std::string BreakdownHtml(const std::vector<Share>& breakdown) {
  if (breakdown.empty()) return "";
  std::string html = "<h2>Memory at the failure</h2>\n<table>\n";
  for (const Share& share : breakdown) {
    html += fmt::format(
        R"(<tr>{}<td>{}</td><td class="size">{}</td><td class="size">{}</td><td>{}</td></tr>)"
        "\n",
        share.bytes ? BasisCell(share.basis) : "<td></td>", EscapeHtml(share.label),
        BytesOrUnknown(share.bytes), share.bytes ? FormatCount(*share.bytes) + " B" : "",
        EscapeHtml(share.remark));
  }
  return html + "</table>\n";
}

std::string ListHtml(std::string_view title, const std::vector<std::string>& lines) {
  if (lines.empty()) return "";
  std::string html = fmt::format("<h2>{}</h2>\n<ul>\n", title);
  for (const std::string& line : lines) html += fmt::format("<li>{}</li>\n", EscapeHtml(line));
  return html + "</ul>\n";
}

std::string VerdictHtml(const Verdict& verdict) {
  std::string html =
      fmt::format("<p class=\"kind {}\">{}</p>\n<h1>{}</h1>\n", EscapeHtml(verdict.kind),
                  EscapeHtml(KindAndCulprits(verdict)), EscapeHtml(verdict.summary));
  for (const ClaimSection& section : SectionsOf(verdict)) {
    if (!section.claims.empty()) {
      html += fmt::format("<h2>{}</h2>\n<table>\n", section.title);
      for (const Claim& claim : section.claims) {
        html +=
            fmt::format("<tr>{}<td>{}</td></tr>\n", BasisCell(claim.basis), EscapeHtml(claim.text));
      }
      html += "</table>\n";
    }
    if (section.key == std::string_view("cause")) html += BreakdownHtml(verdict.breakdown);
  }
  std::vector<std::string> attempts;
  attempts.reserve(verdict.other_attempts.size());
  for (const Verdict& other : verdict.other_attempts) {
    attempts.push_back(fmt::format("{}: {}. {}", other.attempt, other.kind, other.summary));
  }
  return html + ListHtml(fmt::format("That was attempt {}. The others", verdict.attempt), attempts);
}

}  // namespace

std::string DevicesHtml(const Trace& trace, const Verdict& verdict, const Process* failed) {
  const Place& place = verdict.place;
  const auto has_failed = [&](const Process& process) {
    return failed != nullptr && process.pid == failed->pid && process.rank == failed->rank &&
           process.start == failed->start;
  };
  // The device that failed comes first, and then the culprits'.
  std::vector<DeviceFigures> devices = FiguresOf(trace);
  std::ranges::stable_sort(devices, {}, [&](const DeviceFigures& figures) {
    const Process& process = trace.processes[figures.process];
    return std::tuple(process.attempt != verdict.attempt, !has_failed(process),
                      std::ranges::count(verdict.ranks, process.rank) == 0,
                      has_failed(process) && figures.device.ordinal != place.device);
  });
  const std::optional<Interval> span = Span(trace);
  std::string html;
  for (const DeviceFigures& figures :
       std::span(devices).first(std::min(devices.size(), kMostDevicesDrawn))) {
    const Process& process = trace.processes[figures.process];
    const std::string timelines = TimelinesHtml(process, figures.device, span, place.time,
                                                has_failed(process) && place.device == kNoDevice);
    if (timelines.empty()) continue;
    html += fmt::format("<h3>Device {} of {}</h3>\n{}", figures.device.ordinal,
                        EscapeHtml(ProcessLabel(process)), timelines);
  }
  if (html.empty()) return "<p>The trace holds neither launches nor memory events.</p>\n";
  if (devices.size() > kMostDevicesDrawn) {
    html += fmt::format("<p>{} more are not drawn.</p>\n", devices.size() - kMostDevicesDrawn);
  }
  return html;
}

std::string ReportHtml(const Verdict& verdict, const std::vector<std::string>& not_covered,
                       std::string_view devices_html, std::string_view details) {
  return fmt::format(
      "{}<title>gpurewind: {}</title>\n</head>\n<body>\n{}{}<h2>Timelines</h2>\n{}"
      "<h2>Figures</h2>\n<pre>{}</pre>\n</body>\n</html>\n",
      kHead, EscapeHtml(KindAndCulprits(verdict)), VerdictHtml(verdict),
      ListHtml("Not covered", not_covered), devices_html, EscapeHtml(details));
}

}  // namespace gpurewind
