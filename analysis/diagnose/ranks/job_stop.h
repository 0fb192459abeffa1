// The moment at which a job of several ranks stopped, and whether waiting is what stopped it.
#pragma once

#include "analysis/diagnose/job.h"

namespace gpurewind::analysis {

struct JobStop {
  enum class Kind {
    kDumps,    // there is no one moment
    kGaveUp,   // `first` aborted its communicator, met a fault or failed
    kKilled,   // from outside; `first` may be null
    kNothing,  // the trace just ends
  };

  Kind kind = Kind::kDumps;
  Time moment = kNever;
  const Member* first = nullptr;
  bool had_stalled = false;  // by the supervisor's measure

  // Whether a wait among `waiters` that began at `since` is what ended the job, or holds it now.
  // Every job has short waits, so one that could still have ended must have been long.
  bool IsDueTo(const Job& job, std::span<const Member* const> waiters, Time since,
               bool could_end) const;
  // "rank 1 gave up", "the job was ended".
  std::string Ending() const;
};

// Empty if the job succeeded or is a replay, or if no process used NCCL.
std::optional<JobStop> JobStopOf(const Job& job);

}  // namespace gpurewind::analysis
