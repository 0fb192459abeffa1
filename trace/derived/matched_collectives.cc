#include "trace/derived/matched_collectives.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace gpurewind::inline trace {
namespace {

// Ends of one collective on aligned clocks differ by less than this from a true order.
constexpr Time kClockError = 20'000;

// Ranks of one collective end closer together than this, across machines too.
constexpr Time kEndsAgree = 250'000;

using Member = std::pair<Index, Index>;  // a process and a work
using Sets = std::vector<std::vector<Member>>;

// A profile that states no group puts the collectives of all its groups in one communicator.
bool IsUnstated(const Communicator& communicator) {
  return communicator.name == 0 && communicator.rank < 0 && communicator.members.empty();
}

// Collectives that share a kernel, as a group's do, join their matches into one.
class Groups {
 public:
  void Join(Member a, Member b) { parents_[Root(a)] = Root(b); }

  Sets Joined() {
    std::map<Member, std::vector<Member>> by_root;
    for (const auto& [member, parent] : parents_) by_root[Root(member)].push_back(member);
    Sets sets;
    for (auto& [root, members] : by_root) {
      if (members.size() > 1) sets.push_back(std::move(members));
    }
    return sets;
  }

 private:
  Member Root(Member member) {
    parents_.try_emplace(member, member);
    while (parents_[member] != member) member = parents_[member] = parents_[parents_[member]];
    return member;
  }

  std::map<Member, Member> parents_;
};

// Either those of stated groups, or the others, which are only guessed to belong together.
Sets MatchByKey(const Trace& trace, std::span<const StreamOrder* const> orders, bool unstated) {
  std::map<std::pair<CollectiveKey, StringId>, Member> first_member;  // with a guess's kind
  Groups groups;
  for (Index index = 0; index < trace.processes.size(); ++index) {
    const Process& process = trace.processes[index];
    if (process.collectives.empty()) continue;
    const std::vector<Index> work_of = WorkOfEachOperation(*orders[index]);
    for (const Collective& collective : process.collectives) {
      const std::optional<CollectiveKey> key = KeyOf(process, trace.names, collective);
      if (!key || IsUnstated(process.communicators[collective.communicator]) != unstated) continue;
      const Member member(index, work_of[collective.operation]);
      const auto [first, is_new] =
          first_member.try_emplace({*key, unstated ? collective.name : 0}, member);
      if (!is_new) groups.Join(member, first->second);
    }
  }
  return groups.Joined();
}

// A collective ends at nearly the same moment on all ranks, which gives away their clocks.
std::vector<Time> ClockOffsetsOf(const Trace& trace, std::span<const StreamOrder* const> orders,
                                 const Sets& sets, bool are_guessed) {
  std::vector<std::map<Index, std::vector<Time>>> ahead_of(trace.processes.size());
  for (const std::vector<Member>& members : sets) {
    const QueueEntry& first = orders[members[0].first]->works[members[0].second];
    for (const auto& [process, index] : members) {
      const QueueEntry& work = orders[process]->works[index];
      if (process == members[0].first || work.estimated || first.estimated) continue;
      ahead_of[process][members[0].first].push_back(work.end - first.end);
    }
  }
  const bool has_one_clock = FactOf(trace.facts, kOriginFact) == kRecordedOrigin;
  std::vector<Time> offsets(trace.processes.size());
  for (Index process = 0; process < offsets.size(); ++process) {
    if (ahead_of[process].empty()) continue;
    auto& [reference, differences] = *ahead_of[process].begin();
    offsets[process] = offsets[reference];
    if (has_one_clock && trace.processes[process].host == trace.processes[reference].host) continue;
    std::ranges::sort(differences);
    const Time median = differences[differences.size() / 2];
    const size_t agreeing = std::ranges::count_if(
        differences, [&](Time difference) { return std::abs(difference - median) <= kEndsAgree; });
    if (!are_guessed || 2 * agreeing > differences.size()) offsets[process] -= median;
  }
  return offsets;
}

// Ranks that ended at different moments were in different groups, and did not wait for each other.
void AddThoseThatEndTogether(std::vector<Member> guessed,
                             std::span<const StreamOrder* const> orders,
                             const std::vector<Time>& offsets, Sets& sets) {
  const auto end_of = [&](const Member& member) {
    return orders[member.first]->works[member.second].end + offsets[member.first];
  };
  std::ranges::sort(guessed, {}, end_of);
  for (auto first = guessed.begin(); first != guessed.end();) {
    const auto last = std::find_if(first, guessed.end(), [&](const Member& member) {
      return end_of(member) - end_of(*first) > kEndsAgree;
    });
    if (last - first > 1) std::ranges::sort(sets.emplace_back(first, last));
    first = last;
  }
}

}  // namespace

std::optional<CollectiveKey> KeyOf(const ProcessInfo& process, const Names& names,
                                   const Collective& collective) {
  if (collective.operation == kNoIndex || collective.communicator == kNoIndex ||
      collective.sequence < 0) {
    return std::nullopt;
  }
  const Communicator& group = process.communicators[collective.communicator];
  const std::string_view name = names[collective.name];
  if (name == "send") return {{group.identity, collective.sequence, group.rank, collective.peer}};
  if (name == "recv") return {{group.identity, collective.sequence, collective.peer, group.rank}};
  return {{group.identity, collective.sequence}};
}

bool NeedsEveryMember(std::string_view name) {
  return name == "all_reduce" || name == "all_gather" || name == "reduce_scatter" ||
         name == "barrier";
}

MatchedCollectives MatchCollectives(const Trace& trace,
                                    std::span<const StreamOrder* const> orders) {
  Sets sets = MatchByKey(trace, orders, /*unstated=*/false);
  const Sets guessed = MatchByKey(trace, orders, /*unstated=*/true);
  MatchedCollectives matched_collectives{
      .clock_offsets = ClockOffsetsOf(trace, orders, sets.empty() ? guessed : sets, sets.empty())};
  for (const std::vector<Member>& members : guessed) {
    AddThoseThatEndTogether(members, orders, matched_collectives.clock_offsets, sets);
  }
  for (const std::vector<Member>& members : sets) {
    Time last_arrival = 0;
    Time first_end = kNever;
    Time shortest = kNever;
    bool estimated = false;
    for (const auto& [process, index] : members) {
      const QueueEntry& work = orders[process]->works[index];
      last_arrival =
          std::max(last_arrival, work.start + matched_collectives.clock_offsets[process]);
      first_end = std::min(first_end, work.end + matched_collectives.clock_offsets[process]);
      shortest = std::min(shortest, work.end - work.start);
      estimated |= work.estimated;
    }
    // A small send or broadcast can be over before its receiver starts: nobody waited.
    if (!estimated && first_end + kClockError < last_arrival) continue;
    MatchedCollective& matched = matched_collectives.all.emplace_back();
    for (const auto& [process, index] : members) {
      const Time end =
          orders[process]->works[index].end + matched_collectives.clock_offsets[process];
      matched.push_back(
          {process, index, estimated ? shortest : std::max<Time>(end - last_arrival, 0)});
    }
  }
  return matched_collectives;
}

}  // namespace gpurewind::inline trace
