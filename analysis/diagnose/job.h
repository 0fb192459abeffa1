// What a diagnosis is given: one attempt of a job.
#pragma once

#include <string>
#include <vector>

#include "analysis/diagnose/process_summary.h"
#include "analysis/diagnose/verdict.h"
#include "base/units.h"

namespace gpurewind {

// torchrun and Slurm both give their children half a minute to end.
inline constexpr Time kLongestGrace = 40 * kSecond;

// The process's long tables may have been dropped: read its digest instead.
struct Member {
  Index index;  // among the trace's processes
  const Process& process;
  const Digest& digest;

  Place At(std::optional<Time> time) const { return {index, time}; }
  Place At(const Call& call) const;
  // From its launcher, or else its place in its largest communicator.
  std::optional<int32_t> Rank() const;
  std::string Label() const;
  // Its rank as a list of culprits, which is empty if it has none.
  std::vector<int32_t> Ranks() const;
  // Helpers that never touch CUDA often fail by design, as a shell's tests do.
  bool Matters() const { return process.is_job || process.rank || digest.call_count > 0; }
};

struct Job {
  const Trace& trace;
  std::vector<Member> members;
  bool may_replay = false;

  // The first that matters to end badly, or null. Later deaths are often the launcher clearing up.
  const Member* FirstToFail() const;
  // Whether another process took up its work after it had ended, as a retry or a fallback does.
  bool WasReplaced(const Member& member) const;
  bool GotOverFailureOf(const Member& member) const;
  // Whether every command that `record` was given exited with code 0.
  bool Succeeded() const;
  bool IsStillRunning() const;
  // The last moment of which that session, or its members, tell anything.
  Time LastSeen(Index session) const;

  // "rank 3: cuStreamSynchronize at train.py:12 in step".
  std::string Describe(const Member& member, const Call& call) const;
};

}  // namespace gpurewind
