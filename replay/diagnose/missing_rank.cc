#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "replay/diagnose/diagnoses.h"
#include "replay/trace/text.h"

namespace gpurewind {
namespace {

constexpr size_t kMostWaitsShown = 12;
constexpr std::string_view kEnqueuedCounter = ".last_enqueued_collective";

bool IsTransfer(const Names& names, const Collective& collective) {
  return names[collective.name] == "send" || names[collective.name] == "recv";
}

// Later ones may be stale: queued behind a stream that stopped for another reason.
const Collective* OldestUnfinished(const Process& process) {
  const auto oldest = std::ranges::find_if(process.collectives, [](const Collective& collective) {
    return collective.communicator != kNoIndex && (collective.state == CollectiveState::Scheduled ||
                                                   collective.state == CollectiveState::Started);
  });
  return oldest != process.collectives.end() ? &*oldest : nullptr;
}

// A dump may list only unfinished entries, so a rank's counters speak for it too.
bool MayHaveArrived(const Process& process, const Names& names, const Communicator& group,
                    int64_t sequence) {
  for (const Collective& collective : process.collectives) {
    if (collective.communicator != kNoIndex && collective.sequence >= sequence &&
        process.communicators[collective.communicator].identity == group.identity &&
        !IsTransfer(names, collective)) {
      return true;
    }
  }
  const std::string own_counter =
      fmt::format("{}{}{}", kGroupFactPrefix, names[group.name], kEnqueuedCounter);
  return std::ranges::any_of(process.facts, [&](const auto& fact) {
    int64_t count = -1;
    std::from_chars(fact.second.data(), fact.second.data() + fact.second.size(), count);
    // A counter that no entry ties to a group could be this one's.
    const bool is_loose =
        fact.first.starts_with(kLocalGroupFactPrefix) && fact.first.ends_with(kEnqueuedCounter);
    return fact.first == own_counter ? count >= sequence : is_loose && count == sequence;
  });
}

}  // namespace

std::optional<Verdict> MissingRank(const Job& job) {
  const Trace& trace = job.trace;
  std::map<int32_t, const Process*> by_rank;
  for (const Process& process : trace.processes) {
    // With two dumps of one rank, or a dump of no known rank, it is unclear who said what.
    if (!process.rank || !by_rank.emplace(*process.rank, &process).second) return std::nullopt;
  }
  std::set<int32_t> waiting;
  std::set<int32_t> awaited;
  std::set<int32_t> without_evidence;
  std::map<std::pair<std::set<int32_t>, std::string>, std::set<int32_t>> waits;
  for (const auto& [rank, process] : by_rank) {
    const Collective* collective = OldestUnfinished(*process);
    if (collective == nullptr) continue;
    const Communicator& group = process->communicators[collective->communicator];
    const bool is_transfer = IsTransfer(trace.names, *collective);
    std::set<int32_t> absent;
    for (int32_t position = 0; position < std::ssize(group.members); ++position) {
      const int32_t member = group.members[position];
      if (member == rank || (is_transfer && position != collective->peer)) continue;
      const auto other = by_rank.find(member);
      if (other == by_rank.end()) without_evidence.insert(member);
      if (is_transfer || other == by_rank.end() ||
          !MayHaveArrived(*other->second, trace.names, group, collective->sequence)) {
        absent.insert(member);
      }
    }
    // A rank whose peers are not known may be waiting for anyone.
    if (!absent.empty() || group.members.empty() || is_transfer) waiting.insert(rank);
    if (absent.empty()) continue;
    awaited.insert(absent.begin(), absent.end());
    waits[{absent, Printable(fmt::format("{} {} of group {}", trace.names[collective->name],
                                         collective->sequence, trace.names[group.name]))}]
        .insert(rank);
  }
  if (waits.empty()) return std::nullopt;

  std::set<int32_t> culprits;
  std::ranges::copy_if(awaited, std::inserter(culprits, culprits.end()), [&](int32_t rank) {
    return by_rank.contains(rank) && !waiting.contains(rank);
  });
  Verdict verdict{.summary =
                      "Ranks were waiting in collectives, and the dumps do not show who began it."};
  if (!culprits.empty()) {
    verdict = {
        "missing-rank",
        {culprits.begin(), culprits.end()},
        fmt::format(
            "When the dumps were taken, others were waiting for {}, which waited for nobody.",
            RankList(culprits))};
    verdict.advice = {Inferred("look at the logs and stacks of " + RankList(culprits))};
  }
  // Waits on a culprit first: the rest are fallout.
  for (const bool is_direct : {true, false}) {
    for (const auto& [wait, ranks] : waits) {
      const auto is_culprit = [&](int32_t rank) { return culprits.contains(rank); };
      if (std::ranges::any_of(wait.first, is_culprit) != is_direct) continue;
      verdict.evidence.push_back(Observed(fmt::format("{} waited for {} in {}", RankList(ranks),
                                                      RankList(wait.first), wait.second)));
    }
  }
  if (waits.size() > kMostWaitsShown) {
    verdict.evidence.resize(kMostWaitsShown);
    verdict.evidence.push_back(
        Observed(fmt::format("and {} more waits", waits.size() - kMostWaitsShown)));
  }
  if (!without_evidence.empty()) {
    verdict.evidence.push_back(Observed(fmt::format(
        "there is no dump of {}, so no telling what happened there", RankList(without_evidence))));
  }
  return verdict;
}

}  // namespace gpurewind
