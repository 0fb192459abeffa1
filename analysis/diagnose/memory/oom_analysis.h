// An allocation that failed, with all that is known of the memory that it was asked of.
#pragma once

#include "analysis/diagnose/memory/device_users.h"
#include "analysis/diagnose/memory/oom_state.h"

namespace gpurewind::analysis {

struct OomAnalysis {
  OomAnalysis(const Job& of_job, const Member& of_member);

  // Whether a part of this size is to blame: without it the request would have been served, and it
  // is no mere crumb. Some crumb nearly always covers the last small request of a job too large.
  bool IsExplainedBy(int64_t bytes, double least_share) const;
  // Whether live data and the request need nearly all that the process could have had at best.
  bool NeedsAllThereIs() const;
  int64_t Demand() const;
  // Null if none is large enough.
  const HeldMemory* BlamedHolder() const;
  // What the allocator could hold if it were alone and wasted nothing.
  int64_t Usable() const;

  std::vector<Share> Breakdown() const;
  // "1.50 GiB (12% of the device)".
  std::string Part(int64_t bytes) const;
  // A claim for each of the largest few: "1.50 GiB in 3 blocks VERB train.py:12 in step".
  void ListOwners(const std::vector<MemoryOwner>& owners, std::string_view verb,
                  Verdict& verdict) const;

  const Job& job;
  const Member& member;
  const OomState& memory;
  Place place;
  DeviceUsers users;

  std::optional<int64_t> total;
  std::optional<int64_t> free;
  int64_t request = 0;  // 0 if it has no stated size
  // What the allocator could still have taken: free memory, or less under the job's own limit.
  std::optional<int64_t> room;
  bool is_limited = false;
  std::optional<int64_t> others;       // held by other processes that are known by pid
  std::optional<int64_t> unaccounted;  // contexts, loaded code, and whoever is not known
  // The part of that which is too much for a context, and not the process's own for all we can see.
  int64_t unknown_processes_bytes = 0;
};

// Each fills in the verdict's kind, cause, evidence and advice.
void ExplainCapacity(const OomAnalysis& facts, Verdict& verdict);
void ExplainFragmentation(const OomAnalysis& facts, Verdict& verdict);
void ExplainHeld(const OomAnalysis& facts, Verdict& verdict);
void ExplainLeak(const OomAnalysis& facts, Verdict& verdict);
void ExplainNeighbour(const OomAnalysis& facts, Verdict& verdict);
void ExplainRunAhead(const OomAnalysis& facts, Verdict& verdict);
void ExplainStarvedLibrary(const OomAnalysis& facts, Verdict& verdict);

}  // namespace gpurewind::analysis
