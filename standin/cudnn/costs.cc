// The cuDNN double: what a convolution costs in time and memory, whichever API runs it.

#include <algorithm>
#include <numeric>

#include "standin/cudnn/library.h"

namespace gpurewind::standin {

uint64_t Tensor::elements() const {
  return std::accumulate(dimensions.begin(), dimensions.end(), uint64_t{1}, std::multiplies());
}

uint64_t Tensor::bytes() const {
  const bool half = type == CUDNN_DATA_HALF || type == CUDNN_DATA_BFLOAT16;
  return elements() * (half ? 2 : type == CUDNN_DATA_DOUBLE ? 8 : 4);
}

// Room for a rearranged copy of what it reads.
size_t Convolution::WorkspaceBytes() const {
  Require(x.dimensions.size() >= 3 && x.dimensions.size() == y.dimensions.size() &&
              x.dimensions.size() == filter.dimensions.size() && filter.dimensions[0] > 0,
          CUDNN_STATUS_BAD_PARAM);
  const Tensor& written = direction == kForward ? y : direction == kBackwardData ? x : filter;
  return RoundUp(x.bytes() + filter.bytes() + y.bytes() - written.bytes(), 256);
}

Nanoseconds Convolution::Duration() const {
  const double flops = 2.0 * y.elements() * filter.elements() / filter.dimensions[0];
  return std::max(TimeFor(flops, kFlopsPerNanosecond),
                  TimeFor(x.bytes() + filter.bytes() + y.bytes(), kDeviceBytesPerNanosecond));
}

void Convolution::Run(cudnnHandle_t handle) const {
  constexpr const char* kKernels[] = {"standin_cudnn_fprop", "standin_cudnn_dgrad",
                                      "standin_cudnn_wgrad"};
  Execute(handle, kKernels[direction], Duration());
}

void RequireWorkspace(const void* workspace, size_t supplied, size_t needed) {
  Require(needed == 0 || (workspace != nullptr && supplied >= needed), CUDNN_STATUS_BAD_PARAM);
}

}  // namespace gpurewind::standin
