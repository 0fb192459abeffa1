// CUDA work that the trace lacks, or may lack.
#pragma once

#include "analysis/diagnose/job.h"

namespace gpurewind::analysis {

// Why some of it went unrecorded while the job ran, or after; a line for each reason.
std::vector<Claim> UnrecordedCudaOf(const Job& job);

inline bool HasUnrecordedCuda(const Job& job) { return !UnrecordedCudaOf(job).empty(); }

}  // namespace gpurewind::analysis
