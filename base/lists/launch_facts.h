// The keys of facts about how a run was spread over commands, machines and attempts.
#pragma once

namespace gpurewind {

// Session facts that `record` writes.
// Equal for sessions that read the same monotonic clock; empty if unknown.
inline constexpr char kClockFact[] = "session.clock";
inline constexpr char kLauncherFact[] = "session.launcher";
// Slurm's count of restarts, a slash, and torchrun's, as `record` itself was told them.
inline constexpr char kRestartFact[] = "session.restart";
// Present if the command that `record` was given is itself one of so many ranks.
inline constexpr char kTaskRankFact[] = "session.task_rank";
inline constexpr char kTaskCountFact[] = "session.task_count";
// Present if no launcher, variable or flag spoke of other commands of the same run.
inline constexpr char kAloneFact[] = "session.alone";

// Session facts that a reader adds if the trace has several clocks. The shift has been added to
// the session's times. The error is absent if nothing ties its clock to the others.
inline constexpr char kClockShiftFact[] = "session.clock_shift";
inline constexpr char kClockErrorFact[] = "session.clock_error";
inline constexpr char kClockCollectivesFact[] = "session.clock_collectives";

// An Observation of the supervisor: the value is the number of ranks that the pid was told of.
inline constexpr char kWorldSizeSeen[] = "process.world_size";

// About the whole trace: present if `pack --redact` wrote it.
inline constexpr char kRedactedFact[] = "redacted";

}  // namespace gpurewind
