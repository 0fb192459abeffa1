// Functions that are newer than the headers from which the other exports are generated. Programs
// can link to them or use dlsym; cuGetProcAddress answers as CUDA 13.1 does.

#include "standin/driver/kernels.h"

namespace gpurewind::standin {

// NOLINTBEGIN(readability-identifier-naming): NVIDIA's names
extern "C" {

CUresult cuFuncGetParamCount(CUfunction function, size_t* count) {
  const std::pair given(function, count);
  const auto definition = [](const void* raw) -> int {
    const auto [handle, answer] = *static_cast<decltype(given)*>(raw);
    Out(answer) = CountParameters(handle);
    return CUDA_SUCCESS;
  };
  return static_cast<CUresult>(Enter({"cuFuncGetParamCount", 0, false, &given, definition}));
}

// The mode says whether the driver's thread spins or sleeps while it waits for the stream.
CUresult cuLaunchHostFunc_v2(CUstream stream, CUhostFn function, void* data, unsigned mode) {
  return mode <= 1 ? cuLaunchHostFunc(stream, function, data) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemcpyWithAttributesAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                                     CUmemcpyAttributes* attributes, CUstream stream) {
  size_t first = 0;
  return cuMemcpyBatchAsync(&to, &from, &bytes, 1, attributes, &first, 1, stream);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace gpurewind::standin
