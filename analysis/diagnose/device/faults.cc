#include "analysis/diagnose/device/faults.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "trace/model/labels.h"

namespace gpurewind::analysis {
namespace {

constexpr size_t kMaxLinesShown = 12;
constexpr size_t kMaxNamesShown = 48;  // on all lines together
constexpr size_t kMaxListed = 1024;

// The streams take turns, so that a busy one does not hide the others.
std::vector<UnfinishedLaunch> SuspectsOf(const Member& member) {
  std::vector<std::pair<size_t, UnfinishedLaunch>> turns;
  for (const UnfinishedStream& stream : member.summary.unfinished) {
    for (size_t turn = 0; turn < stream.oldest.size(); ++turn) {
      turns.emplace_back(turn, stream.oldest[turn]);
    }
  }
  std::ranges::stable_sort(
      turns, {}, [](const auto& each) { return std::pair(each.first, each.second.issued); });
  std::vector<UnfinishedLaunch> suspects;
  suspects.reserve(turns.size());
  for (const auto& [turn, launch] : turns) suspects.push_back(launch);
  return suspects;
}

// What one line of the user's code launched on one stream.
struct SourceLine {
  UnfinishedLaunch first;
  std::vector<std::pair<std::string, int64_t>> kernels;  // short names, with their launches
};

std::vector<SourceLine> ByLine(const Names& names, std::span<const UnfinishedLaunch> suspects) {
  std::vector<SourceLine> lines;
  std::map<std::pair<Index, std::string>, size_t> places;
  for (const UnfinishedLaunch& launch : suspects) {
    const auto [place, is_new] =
        places.try_emplace({launch.stream, AtSite(names, launch.stack)}, lines.size());
    if (is_new) lines.push_back({launch});
    auto& kernels = lines[place->second].kernels;
    const std::string name = ShortKernelName(names[launch.name]);
    auto kernel = std::ranges::find(kernels, name, &std::pair<std::string, int64_t>::first);
    if (kernel == kernels.end()) kernel = kernels.insert(kernel, {name, 0});
    kernel->second += launch.count;
  }
  return lines;
}

std::string KernelsOf(const SourceLine& line, size_t most) {
  std::vector<std::string> parts;
  for (const auto& [name, launches] : line.kernels | std::views::take(most)) {
    parts.push_back(launches > 1 ? fmt::format("{} ({} times)", name, FormatCount(launches))
                                 : name);
  }
  std::string text = fmt::to_string(fmt::join(parts, ", "));
  if (line.kernels.size() > most) text += fmt::format(" and {} more", line.kernels.size() - most);
  return text;
}

}  // namespace

const Member* FirstToFault(const Job& job) {
  const Member* first = nullptr;
  for (const Member& member : job.members) {
    if (!member.summary.first_fault) continue;
    // If the job failed after all, what followed may only have missed the faulted work's result.
    if (job.Succeeded() && job.GotOverFailureOf(member)) continue;
    if (first == nullptr || member.summary.first_fault->end < first->summary.first_fault->end) {
      first = &member;
    }
  }
  return first;
}

void ListSuspects(const Job& job, const Member& member, Verdict& verdict) {
  const Names& names = job.trace.names;
  const std::vector<UnfinishedLaunch> suspects = SuspectsOf(member);
  if (suspects.empty()) {
    verdict.evidence.push_back(
        Observed("every recorded launch before it is known to have finished"));
    return;
  }
  int64_t launches = 0;
  for (const UnfinishedStream& stream : member.summary.unfinished) launches += stream.count;
  verdict.evidence.push_back(Observed(fmt::format(
      "{} on {} had not been seen to finish; the oldest first:", Counted(launches, "launch", "es"),
      Counted(std::ssize(member.summary.unfinished), "stream"))));
  verdict.figures.push_back({"unfinished_launches", launches});

  const std::span listed = std::span(suspects).first(std::min(suspects.size(), kMaxListed));
  const std::vector<SourceLine> lines = ByLine(names, listed);
  const size_t shown = std::min(lines.size(), kMaxLinesShown);
  for (const SourceLine& line : std::span(lines).first(shown)) {
    const Stream& stream = member.process.streams[line.first.stream];
    verdict.evidence.push_back(
        Observed(fmt::format("stream {}: {}{}", stream.id, KernelsOf(line, kMaxNamesShown / shown),
                             AtSite(names, line.first.stack)),
                 {member.index, line.first.issued, line.first.stream, stream.device}));
  }
  if (lines.size() > shown) {
    verdict.evidence.push_back(
        Observed(fmt::format("and launches from {}, which report --json lists",
                             Counted(std::ssize(lines) - std::ptrdiff_t(shown), "more line"))));
  }
  for (const UnfinishedLaunch& launch : listed) {
    verdict.tables["suspects"].push_back(
        {{"stream", static_cast<int64_t>(member.process.streams[launch.stream].id)},
         {"name", KernelName(names[launch.name])},
         {"site", CallSite(names, launch.stack)},
         {"launches", launch.count}});
  }
}

}  // namespace gpurewind::analysis
