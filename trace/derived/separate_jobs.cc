#include "trace/derived/separate_jobs.h"

#include <algorithm>
#include <map>

#include "base/lists/launch_facts.h"
#include "trace/derived/endings.h"

namespace gpurewind::inline trace {
namespace {

struct SessionSpan {
  Time start = kNever;
  Time end = kNever;
  Time failure = kNever;
  bool has_peers = false;
};

std::vector<SessionSpan> SpansOfSessions(const Trace& trace) {
  std::vector<SessionSpan> spans(trace.sessions.size());
  std::map<uint64_t, Index> first_users;  // of communicators
  for (const Process& process : trace.processes) {
    if (process.session >= spans.size()) continue;
    SessionSpan& span = spans[process.session];
    span.start = std::min(span.start, process.start.value_or(kNever));
    if (process.is_job && process.end) {
      span.end = *process.end;
      if (Failed(process)) span.failure = span.end;
    }
    span.has_peers |= !trace.sessions[process.session].facts.contains(kAloneFact);
    for (const Communicator& group : process.communicators) {
      const Index other = first_users.try_emplace(group.identity, process.session).first->second;
      if (other != process.session) span.has_peers = spans[other].has_peers = true;
    }
  }
  return spans;
}

}  // namespace

std::vector<int32_t> FindSeparateJobs(const Trace& trace) {
  const std::vector<SessionSpan> spans = SpansOfSessions(trace);
  // The time of a job's first failure, then of its start.
  using Order = std::tuple<Time, Time, Index>;
  Order of_the_rest{kNever, kNever, kNoIndex};
  std::map<Index, Order> separate;
  for (Index session = 0; session < spans.size(); ++session) {
    const SessionSpan& own = spans[session];
    const auto overlaps = [&](const SessionSpan& other) {
      return &other != &own && other.start < own.end && own.start < other.end;
    };
    if (!own.has_peers && std::ranges::any_of(spans, overlaps)) {
      separate[session] = {own.failure, own.start, session};
    } else {
      of_the_rest = std::min(of_the_rest, {own.failure, own.start, kNoIndex});
    }
  }
  std::vector<Order> jobs;
  if (separate.size() < spans.size()) jobs.push_back(of_the_rest);
  for (const auto& [session, order] : separate) jobs.push_back(order);
  std::ranges::sort(jobs);
  std::vector<int32_t> numbers;
  for (Index session = 0; session < spans.size(); ++session) {
    const Order& order = separate.contains(session) ? separate[session] : of_the_rest;
    numbers.push_back(static_cast<int32_t>(std::ranges::lower_bound(jobs, order) - jobs.begin()));
  }
  return numbers;
}

}  // namespace gpurewind::inline trace
