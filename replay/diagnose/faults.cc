#include "replay/diagnose/faults.h"

#include <fmt/format.h>

#include <algorithm>

#include "replay/trace/text.h"

namespace gpurewind {
namespace {

constexpr size_t kMostShown = 6;
constexpr size_t kMostListed = 256;

struct Suspect {
  Launch first;
  int64_t launches = 0;
  size_t turn = 0;  // among those of its stream
};

}  // namespace

const Member* FirstToFault(const Job& job) {
  const Member* first = nullptr;
  for (const Member& member : job.members) {
    if (!member.digest.first_fault) continue;
    // If the job failed after all, what followed may only have missed the faulted work's result.
    if (job.Succeeded() && job.GotOverFailureOf(member)) continue;
    if (first == nullptr || member.digest.first_fault->end < first->digest.first_fault->end) {
      first = &member;
    }
  }
  return first;
}

void ListSuspects(const Job& job, const Member& member, Verdict& verdict) {
  const Names& names = job.trace.names;
  std::vector<Suspect> suspects;
  int64_t launches = 0;
  for (const UnfinishedStream& stream : member.digest.unfinished) {
    launches += stream.count;
    std::map<std::pair<StringId, StackId>, size_t> places;
    for (const Launch& launch : stream.oldest) {
      const auto [place, is_new] = places.try_emplace({launch.name, launch.stack}, suspects.size());
      if (is_new) suspects.push_back({launch, 0, places.size()});
      ++suspects[place->second].launches;
    }
  }
  if (suspects.empty()) {
    verdict.evidence.push_back(
        Observed("every recorded launch before it is known to have finished"));
    return;
  }
  std::ranges::stable_sort(suspects, {}, [](const Suspect& suspect) {
    return std::pair(suspect.turn, suspect.first.issued);
  });
  verdict.evidence.push_back(Observed(fmt::format(
      "{} on {} had not been seen to finish; the oldest:", Counted(launches, "launch", "es"),
      Counted(std::ssize(member.digest.unfinished), "stream"))));
  verdict.figures.push_back({"unfinished_launches", launches});
  std::vector<Figures>& rows = verdict.tables["suspects"];
  for (const auto& [launch, count, turn] :
       std::span(suspects).first(std::min(suspects.size(), kMostListed))) {
    const Stream& stream = member.process.streams[launch.stream];
    if (rows.size() < kMostShown) {
      verdict.evidence.push_back(
          Observed(fmt::format("stream {}: {}{}{}", stream.id, ShortKernelName(names[launch.name]),
                               AtSite(names, launch.stack),
                               count > 1 ? fmt::format(", {} times", count) : ""),
                   {member.index, launch.issued, launch.stream, stream.device}));
    }
    rows.push_back({{"stream", static_cast<int64_t>(stream.id)},
                    {"name", KernelName(names[launch.name])},
                    {"site", CallSite(names, launch.stack)},
                    {"launches", count}});
  }
}

}  // namespace gpurewind
