#pragma once

// NVIDIA has deprecated the whole legacy API, which jobs still use.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#include <cudnn.h>

#include "standin/common/driver_client.h"
#include "standin/common/handles.h"

namespace gpurewind::standin {

struct Tensor {
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  std::vector<int64_t> dimensions;

  uint64_t elements() const;
  uint64_t bytes() const;
};

// The same three tensors describe all three directions.
struct Convolution {
  enum Direction { kForward, kBackwardData, kBackwardFilter };

  Direction direction;
  Tensor x;
  Tensor filter;
  Tensor y;

  size_t WorkspaceBytes() const;
  Nanoseconds Duration() const;
  void Run(cudnnHandle_t handle) const;
};

CUstream StreamOf(cudnnHandle_t handle);
// Counts one execution, and launches its kernel.
void Execute(cudnnHandle_t handle, const char* kernel, Nanoseconds duration);
// As with the real library, the caller hears only that some parameter is bad.
void RequireWorkspace(const void* workspace, size_t supplied, size_t needed);

}  // namespace gpurewind::standin
