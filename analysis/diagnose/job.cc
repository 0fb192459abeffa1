#include "analysis/diagnose/job.h"

#include <fmt/format.h>

#include <algorithm>

#include "trace/derived/endings.h"
#include "trace/model/labels.h"

namespace gpurewind {

Place Member::At(const Call& call) const {
  return {index, call.end == kNever ? call.start : call.end, call.stream, call.device};
}

std::optional<int32_t> Member::Rank() const {
  const std::vector<Communicator>& groups = process.communicators;
  if (process.rank || groups.empty()) return process.rank;
  const Communicator& largest = *std::ranges::max_element(groups, {}, &Communicator::size);
  // One process may drive several ranks.
  const bool is_one_rank =
      std::ranges::count(groups, largest.identity, &Communicator::identity) == 1;
  return is_one_rank && largest.size > 1 && largest.rank >= 0 ? std::optional(largest.rank)
                                                              : std::nullopt;
}

std::string Member::Label() const {
  const std::optional<int32_t> rank = Rank();
  return rank ? fmt::format("rank {}", *rank) : ProcessLabel(process);
}

std::vector<int32_t> Member::Ranks() const {
  const std::optional<int32_t> rank = Rank();
  return rank ? std::vector{*rank} : std::vector<int32_t>();
}

const Member* Job::FirstToFail() const {
  const Member* first = nullptr;
  for (const Member& member : members) {
    if (Failed(member.process) && member.Matters() &&
        (first == nullptr ||
         member.process.end.value_or(kNever) < first->process.end.value_or(kNever)) &&
        !WasReplaced(member)) {
      first = &member;
    }
  }
  return first;
}

bool Job::WasReplaced(const Member& member) const {
  const Process& process = member.process;
  if (process.is_job || !process.end) return false;
  return std::ranges::any_of(members, [&](const Member& other) {
    // A peer that is slow to start replaces nobody.
    if (other.process.session != process.session || other.process.rank != process.rank ||
        other.digest.last_work <= process.end) {
      return false;
    }
    // A shell may turn into its last command, and a program may try things out in a child first.
    const bool is_parent = other.process.pid == process.parent && member.digest.call_count > 0;
    return other.process.start > process.end ||
           (is_parent && other.digest.first_call && other.digest.first_call->start > process.end);
  });
}

bool Job::GotOverFailureOf(const Member& member) const {
  return Failed(member.process) && WasReplaced(member);
}

bool Job::Succeeded() const {
  const auto is_job = [](const Member& member) { return member.process.is_job; };
  return std::ranges::any_of(members, is_job) &&
         std::ranges::all_of(members, [&](const Member& member) {
           return !is_job(member) || member.process.exit_code == 0;
         });
}

bool Job::IsStillRunning() const { return trace.facts.contains(kStillRecordingFact); }

Time Job::LastSeen(Index session) const {
  Time last = 0;
  for (const Member& member : members) {
    if (member.process.session != session) continue;
    last = std::max(last, member.process.end.value_or(0));
    if (member.digest.last_call) last = std::max(last, member.digest.last_call->start);
  }
  if (session < trace.sessions.size()) {
    const Session& seen = trace.sessions[session];
    if (!seen.readings.empty()) last = std::max(last, seen.readings.back().time);
    if (!seen.observations.empty()) last = std::max(last, seen.observations.back().time);
  }
  return last;
}

std::string Job::Describe(const Member& member, const Call& call) const {
  return fmt::format("{}: {}{}", member.Label(), Printable(trace.names[call.name]),
                     AtSite(trace.names, call.stack));
}

}  // namespace gpurewind
