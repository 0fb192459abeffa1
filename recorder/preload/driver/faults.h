// Nearly any driver call may be the first to return an earlier launch's error. Those that are
// otherwise left out of the trace are recorded then, or the fault would leave no record.
#pragma once

#include <cuda.h>

#include "base/lists/device_faults.h"

namespace gpurewind::recorder::preload {

struct Thread;

// For a call of the job's that has just returned `status`.
[[gnu::cold]] void RecordFault(const char* name, CUresult status);

inline CUresult RecordIfFault(const char* name, CUresult status) {
  if (status != CUDA_SUCCESS && IsDeviceFault(status)) [[unlikely]]
    RecordFault(name, status);
  return status;
}

// For a call of the recorder's own. A thread's calls do not nest, so one that is made within a call
// of the job's waits in the Thread for RecordOwnFault.
[[gnu::cold]] void NoteOwnFailure(const char* name, CUresult status);
[[gnu::cold]] void RecordOwnFault(Thread& thread, CUresult jobs_status);

}  // namespace gpurewind::recorder::preload
