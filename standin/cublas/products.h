#pragma once

#include <cublas_v2.h>

#include "standin/common/driver_client.h"

namespace gpurewind::standin {

// Holds the stream for as long as `batch` products of an m x k and a k x n matrix would take.
inline void LaunchProduct(CUstream stream, const void* result, cudaDataType type, double m,
                          double n, double k, double batch) {
  Require(m >= 0 && n >= 0 && k >= 0 && batch >= 0, CUBLAS_STATUS_INVALID_VALUE);
  if (m * n * batch == 0) return;
  DriverChannel().Overwrite(result);
  const bool half = type == CUDA_R_16F || type == CUDA_R_16BF;
  const Nanoseconds arithmetic =
      TimeFor(2 * m * n * k * batch, kFlopsPerNanosecond * (half ? 2 : 1));
  const Nanoseconds traffic =
      TimeFor((m * k + k * n + m * n) * batch * (half ? 2 : 4), kDeviceBytesPerNanosecond);
  LaunchTimedKernel(half ? "standin_hgemm" : "standin_gemm", stream, std::max(arithmetic, traffic));
}

inline void ReportBlasVersion(libraryPropertyType part, int* value) {
  Require(value != nullptr && part <= PATCH_LEVEL, CUBLAS_STATUS_INVALID_VALUE);
  *value = std::array{CUBLAS_VER_MAJOR, CUBLAS_VER_MINOR, CUBLAS_VER_PATCH}[part];
}

}  // namespace gpurewind::standin
