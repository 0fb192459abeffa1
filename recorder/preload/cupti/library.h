// Finds CUPTI, of which a process must never hold two copies.
#pragma once

namespace gpurewind::preload {

// The copy that is loaded, else the one installed beside the job's CUDA runtime, else the system's.
// Null if there is none.
void* LoadCupti();

}  // namespace gpurewind::preload
