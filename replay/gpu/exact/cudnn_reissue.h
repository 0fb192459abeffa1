// Makes a rejected call again through cuDNN itself, to learn what workspace it wants.
#pragma once

#include "base/status.h"
#include "replay/gpu/exact/cudnn_rejections.h"

namespace gpurewind::replay::gpu {

struct CudnnAnswer {
  int64_t free_memory = 0;        // with the call's tensors and workspace allocated
  int64_t wanted = kUnknownSize;  // of workspace
  int64_t version = 0;
  int32_t status = 0;  // of the call, given the workspace that the job gave it
  char status_name[100] = {};
  char recorded_status_name[100] = {};
};

// Runs in a child process, which first takes up device memory until at most `free_memory` is left.
Result<CudnnAnswer> ReissueCudnnCall(const CudnnRejection& rejection, int64_t free_memory,
                                     const std::string& library);

}  // namespace gpurewind::replay::gpu
