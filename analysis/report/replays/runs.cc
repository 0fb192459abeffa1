#include "analysis/report/replays/runs.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "pacing/limit_table.h"

namespace gpurewind::analysis {

std::vector<std::string> RunHeadings() {
  return {"limit",    "allocator", "outcome", "in flight", "awaiting",
          "reserved", "pinned",    "retries", "time"};
}

std::vector<std::string> RunRow(const replay::WhatIf& what_if,
                                const std::vector<DeviceStats>& figures) {
  std::optional<int64_t> in_flight;
  std::optional<int64_t> reserved;
  for (const DeviceStats& device : figures) {
    in_flight = std::max(in_flight, device.peak_in_flight);
    reserved = std::max(reserved, device.peak_reserved);
  }
  std::optional<int64_t> awaiting;
  std::optional<int64_t> retries;
  for (const replay::SpaceTotals& space : what_if.run.memory) {
    if (space.space->is_host) continue;
    awaiting = std::max(awaiting.value_or(0), space.totals.peak_awaiting);
    retries = retries.value_or(0) + space.totals.retries;
  }
  const bool is_modelled = what_if.spread.peak_reserved.has_value();
  return {
      LimitsText(what_if.settings.limits),
      is_modelled || reserved ? Printable(what_if.allocator) : "-",
      OutcomeText(what_if),
      in_flight ? FormatCount(*in_flight) : "-",
      awaiting ? FormatBytes(*awaiting) : "-",
      !is_modelled && reserved ? FormatBytes(*reserved) : RangeText(what_if.spread.peak_reserved),
      RangeText(what_if.spread.peak_pinned),
      retries ? FormatCount(*retries) : "-",
      what_if.run.drained ? FormatDuration(*what_if.run.drained) : "-"};
}

std::string LimitsText(const QueueLimits& limits) {
  std::vector<std::string> parts;
  for (const LimitKind& kind : kLimitKinds) {
    const int64_t value = limits.*kind.member;
    if (value == 0) continue;
    parts.push_back(fmt::format(fmt::runtime(kind.format),
                                kind.is_size ? FormatBytes(value) : std::to_string(value)));
  }
  return parts.empty() ? "none" : fmt::to_string(fmt::join(parts, ", "));
}

std::string OutcomeText(const replay::WhatIf& what_if) {
  std::vector<std::string> parts;
  parts.reserve(what_if.spread.outcomes.size());
  for (const replay::Outcome outcome : what_if.spread.outcomes)
    parts.emplace_back(replay::NameOf(outcome));
  if (what_if.run.outcome == replay::Outcome::kOutOfMemory && what_if.run.failure() != nullptr) {
    const replay::SpaceTotals& failure = *what_if.run.failure();
    parts.front() += fmt::format(" at {}request {}", failure.space->is_host ? "pinned " : "",
                                 FormatCount(*failure.totals.failed_allocation + 1));
    if (failure.rank) parts.front() += fmt::format(" of rank {}", *failure.rank);
    if (!failure.rank && failure.space->device > 0) {
      parts.front() += fmt::format(" on device {}", failure.space->device);
    }
  }
  return fmt::to_string(fmt::join(parts, " or "));
}

std::string RangeText(const std::optional<std::pair<int64_t, int64_t>>& bytes) {
  if (!bytes) return "-";
  const std::string low = FormatBytes(bytes->first);
  const std::string high = FormatBytes(bytes->second);
  return low == high ? low : low + " to " + high;
}

std::string BaselineText(const replay::Baseline& baseline) {
  if (!baseline.reproduced) return "Baseline: cannot be checked on this trace.\n";
  if (*baseline.reproduced) return "Baseline: the recorded settings reproduce the recording.\n";
  return fmt::format("Baseline: NOT reproduced, so treat these results as rough.\n  - {}\n",
                     fmt::join(baseline.differences, "\n  - "));
}

std::string NotesText(const std::vector<const replay::WhatIf*>& what_ifs) {
  std::string text;
  const auto add = [&](std::string_view note) {
    const std::string line = fmt::format("Note: {}.\n", Printable(note));
    if (text.find(line) == std::string::npos) text += line;
  };
  for (const replay::WhatIf* what_if : what_ifs) {
    if (what_if->run.outcome == replay::Outcome::kFits) {
      add("\"fits\" means through the recorded end; the trace cannot say what came after");
    }
  }
  for (const replay::WhatIf* what_if : what_ifs) std::ranges::for_each(what_if->caveats, add);
  return text;
}

std::string RunsToText(const replay::Baseline& baseline, const std::vector<replay::WhatIf>& runs,
                       const std::vector<std::vector<DeviceStats>>& figures) {
  std::vector<std::vector<std::string>> rows = {RunHeadings()};
  std::vector<const replay::WhatIf*> shown;
  for (size_t i = 0; i < runs.size(); ++i) {
    rows.push_back(RunRow(runs[i], figures[i]));
    shown.push_back(&runs[i]);
  }
  return "Simulated peaks, on the fullest device:\n\n" +
         FormatTableWithoutEmptyColumns(std::move(rows), "lllrrrrrr") + '\n' +
         BaselineText(baseline) + NotesText(shown);
}

}  // namespace gpurewind::analysis
