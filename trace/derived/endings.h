// How a process ended, and which of its errors it died of.
#pragma once

#include <vector>

#include "trace/model/trace.h"

namespace gpurewind::inline trace {

// A fact about a trace that was read while its job ran.
inline constexpr char kStillRecordingFact[] = "still_recording";

bool Failed(const ProcessInfo& process);

// By a signal that no error of its own raises.
bool WasKilledFromOutside(const ProcessInfo& process);

// When a process used CUDA. It is all that Endings needs of its events.
struct CudaUse {
  std::optional<Time> first_call;
  // The last time that it gave the device work or took memory. Polling does not count.
  std::optional<Time> last_work;
};

CudaUse CudaUseOf(const Process& process);

struct ProcessEnding {
  const ProcessInfo* process;
  CudaUse use;

  // Helpers that never touch CUDA often fail by design, as a shell's tests do.
  bool Matters() const { return process->is_job || process->rank || use.first_call; }
};

// Which of a job's processes failed first. The report, replays and the viewer all ask here.
class Endings {
 public:
  explicit Endings(std::vector<ProcessEnding> all) : all_(std::move(all)) {}
  explicit Endings(const Trace& trace);

  // The position of the first that matters to end badly, and was not replaced. Later deaths are
  // often the launcher clearing up.
  std::optional<size_t> FirstToFail() const;

  // Whether another process took up its work after it had ended, as in `big.py || small.py`.
  bool WasReplaced(const ProcessEnding& ended) const;

 private:
  std::vector<ProcessEnding> all_;
};

// The same for a whole trace; null if none failed.
const Process* FirstToFail(const Trace& trace);
// Those that failed, and whose work another process took up.
std::vector<const Process*> ReplacedProcesses(const Trace& trace);

// Whether it launched more after that moment than an error handler would.
bool WorkedOnAfter(const Process& process, Time time);

// The failed requests that the process did not get over, in order. Jobs often catch such an error
// and go on, and one that is dying may still allocate a little as it unwinds.
std::vector<const MemoryEvent*> FatalFailures(const Process& process);

// The first of those, or null.
const MemoryEvent* FatalOutOfMemory(const Process& process);

}  // namespace gpurewind::inline trace
