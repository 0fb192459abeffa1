// One supervisor's evidence, arranged for questions: see base/lists/host_evidence.h.
#pragma once

#include <map>
#include <span>

#include "analysis/diagnose/job.h"

namespace gpurewind::analysis {

// One measured quantity over time.
class Levels {
 public:
  void Add(Time time, int64_t value) { points_.emplace_back(time, value); }

  std::optional<int64_t> At(Time time) const;
  std::optional<int64_t> Highest(Time from, Time to) const;
  std::optional<int64_t> Lowest(Time from, Time to) const;
  // For a counter: when it was seen higher than before, once for each unit, up to a few.
  std::vector<Time> Rises() const;

  std::span<const std::pair<Time, int64_t>> points() const { return points_; }

 private:
  std::vector<int64_t> Between(Time from, Time to) const;

  std::vector<std::pair<Time, int64_t>> points_;
};

class HostEvidence {
 public:
  // With kNoIndex, as for another tool's file, it knows nothing but the members.
  HostEvidence(const Job& job, Index session);

  const Job& job() const { return job_; }
  const Names& names() const { return job_.trace.names; }
  const Session& session() const { return session_; }
  Index index() const { return index_; }

  const Levels& Of(std::string_view name, std::string_view subject = "", int32_t pid = 0) const;
  std::vector<std::string_view> SubjectsOf(std::string_view name) const;
  std::vector<int32_t> PidsOf(std::string_view name) const;
  std::span<const Observation* const> Seen(std::string_view name) const;

  // Short helpers have readings or lines of standard error, and are no members.
  const Member* MemberOf(int32_t pid) const;
  std::optional<int32_t> ParentOf(int32_t pid) const;
  bool IsUnder(int32_t pid, int32_t ancestor) const;
  std::string_view CommandOf(int32_t pid) const;
  // Whether it runs its parent's program, as a forked worker or a spawned one does.
  bool IsWorker(int32_t pid) const;
  // Its own rank or that of its nearest ancestor, as a list of culprits.
  std::vector<int32_t> RanksOf(int32_t pid) const;
  // "rank 3", "pid 77 (a worker of rank 3)" or "pid 77 (gcc)".
  std::string Label(int32_t pid) const;
  Place At(int32_t pid, std::optional<Time> time) const;

  // The process of the job that sent the signal which ended this one.
  std::optional<int32_t> SenderTo(int32_t pid) const;
  bool knows_senders() const;

 private:
  using Key = std::tuple<std::string_view, std::string_view, int32_t>;

  const Job& job_;
  Index index_;
  const Session& session_;
  std::map<Key, Levels> levels_;
  std::map<std::string_view, std::vector<const Observation*>> seen_;
  std::map<int32_t, const Observation*> announced_;
  std::map<int32_t, const Member*> members_;
};

// For each session that has members, in order.
std::map<Index, HostEvidence> HostEvidenceOf(const Job& job);

// Sums and differences of times from a trace, which may be absurd, without overflow.
Time Shifted(Time time, Time by);

}  // namespace gpurewind::analysis
