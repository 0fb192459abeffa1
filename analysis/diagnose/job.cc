#include "analysis/diagnose/job.h"

#include <fmt/format.h>

#include <algorithm>

#include "trace/derived/endings.h"
#include "trace/model/labels.h"

namespace gpurewind::analysis {
namespace {

template <typename Get>
auto EachOf(const std::vector<Member>& members, Get get) {
  std::vector<std::invoke_result_t<Get, const Member&>> all;
  all.reserve(members.size());
  for (const Member& member : members) all.push_back(std::invoke(get, member));
  return all;
}

}  // namespace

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

ProcessEnding Member::AsEnding() const {
  const auto first = summary.first_call ? std::optional(summary.first_call->start) : std::nullopt;
  return {&process, {first, summary.last_work}};
}

Members::Members(const Trace& trace) {
  for (const Process& process : trace.processes) {
    all_.push_back({static_cast<Index>(all_.size()), process,
                    summaries_.emplace_back(SummaryOf(trace, process))});
  }
}

void Members::Add(const TraceInfo& trace, const Process& process) {
  all_.push_back({static_cast<Index>(all_.size()), copies_.emplace_back(process),
                  summaries_.emplace_back(SummaryOf(trace, process))});
}

Job::Job(const TraceInfo& info, std::vector<Member> all, SettingAdviser adviser)
    : trace(info),
      members(std::move(all)),
      processes(EachOf(members, [](const Member& member) { return &member.process; })),
      endings(EachOf(members, &Member::AsEnding)),
      advise(adviser ? std::move(adviser) : [](const OomAnalysis&, Verdict&) {}) {}

const Member* Job::FirstToFail() const {
  const std::optional<size_t> first = endings.FirstToFail();
  return first ? &members[*first] : nullptr;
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
    if (member.summary.last_call) last = std::max(last, member.summary.last_call->start);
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

}  // namespace gpurewind::analysis
