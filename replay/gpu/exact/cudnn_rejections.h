// The cuDNN calls that a job had rejected, with what it takes to make them again.
#pragma once

#include <variant>

#include "replay/gpu/exact/attachments.h"

namespace gpurewind::replay::gpu {

// The calls on descriptors that led to a plan and its arguments, in order. Descriptors have numbers
// in place of the job's handles, among the values too.
struct PlanRecipe {
  struct Call {
    stored::BackendCall call;
    std::string values;
  };

  std::vector<Call> calls;
  uint64_t plan = 0;
  uint64_t pack = 0;
};

struct CudnnRejection {
  Index process = 0;
  std::string description;
  StackId stack = 0;
  stored::CudnnOutcome outcome;
  std::variant<stored::RejectedConvolution, PlanRecipe> call;
  int64_t count = 1;  // of calls like it; this is the last
};

// Latest first.
std::vector<CudnnRejection> FindCudnnRejections(const Trace& trace);

}  // namespace gpurewind::replay::gpu
