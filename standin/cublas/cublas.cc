// The cuBLAS double: each product is one timed kernel, and computes nothing.

#include <cstring>

#include "standin/common/handles.h"
#include "standin/cublas/products.h"

namespace gpurewind::standin {
namespace {

struct Blas {
  CUstream stream = nullptr;
  cublasMath_t math = CUBLAS_DEFAULT_MATH;
  cublasPointerMode_t pointers = CUBLAS_POINTER_MODE_HOST;
};

using BlasHandles = Handles<Blas, cublasHandle_t, CUBLAS_STATUS_NOT_INITIALIZED>;
using Op = cublasOperation_t;

struct Gemm {
  Op a_op;
  Op b_op;
  int m;
  int n;
  int k;
  int lda;
  int ldb;
  int ldc;
};

void Multiply(cublasHandle_t handle, void* c, cudaDataType type, const Gemm& gemm, int batch = 1) {
  CUstream stream = BlasHandles::Get(handle)->stream;
  Require(gemm.lda >= std::max(1, gemm.a_op == CUBLAS_OP_N ? gemm.m : gemm.k) &&
              gemm.ldb >= std::max(1, gemm.b_op == CUBLAS_OP_N ? gemm.k : gemm.n) &&
              gemm.ldc >= std::max(1, gemm.m),
          CUBLAS_STATUS_INVALID_VALUE);
  LaunchProduct(stream, c, type, gemm.m, gemm.n, gemm.k, batch);
}

// A result on the host is 0, and is waited for.
void Dot(cublasHandle_t handle, cudaDataType type, int length, void* result, size_t result_bytes) {
  const auto blas = BlasHandles::Get(handle);
  LaunchProduct(blas->stream, result, type, 1, 1, std::max(length, 0), 1);
  if (blas->pointers == CUBLAS_POINTER_MODE_DEVICE) return;
  DRIVER(cuStreamSynchronize, 2000)(blas->stream);
  std::memset(result, 0, result_bytes);
}

}  // namespace

int Enter(const Call& call) { return RunDefinition(call, CUBLAS_STATUS_EXECUTION_FAILED); }

extern "C" const char* cublasGetStatusName(cublasStatus_t status) {
  return StatusName(status) != nullptr ? StatusName(status) : "unknown status";
}

extern "C" const char* cublasGetStatusString(cublasStatus_t status) {
  return cublasGetStatusName(status);
}

namespace api {

void Create_v2(cublasHandle_t* handle) try {
  UseContext();
  *handle = BlasHandles::Add();
} catch (const DriverFailure&) {
  throw Failure{CUBLAS_STATUS_NOT_INITIALIZED};
}

void Destroy_v2(cublasHandle_t handle) { BlasHandles::Remove(handle); }

void GetProperty(libraryPropertyType part, int* value) { ReportBlasVersion(part, value); }

void GetVersion_v2(cublasHandle_t, int* version) { *version = CUBLAS_VERSION; }

void SetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  BlasHandles::Get(handle)->stream = stream;
}

void GetStream_v2(cublasHandle_t handle, cudaStream_t* stream) {
  *stream = BlasHandles::Get(handle)->stream;
}

void SetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  BlasHandles::Get(handle)->math = mode;
}

void GetMathMode(cublasHandle_t handle, cublasMath_t* mode) {
  *mode = BlasHandles::Get(handle)->math;
}

void SetPointerMode_v2(cublasHandle_t handle, cublasPointerMode_t mode) {
  BlasHandles::Get(handle)->pointers = mode;
}

void GetPointerMode_v2(cublasHandle_t handle, cublasPointerMode_t* mode) {
  *mode = BlasHandles::Get(handle)->pointers;
}

void SetWorkspace_v2(cublasHandle_t handle, void* workspace, size_t) {
  BlasHandles::Get(handle);
  Require(Address(workspace) % 256 == 0, CUBLAS_STATUS_INVALID_VALUE);
}

void Sgemm_v2(cublasHandle_t handle, Op a_op, Op b_op, int m, int n, int k, const float*,
              const float*, int lda, const float*, int ldb, const float*, float* c, int ldc) {
  Multiply(handle, c, CUDA_R_32F, {a_op, b_op, m, n, k, lda, ldb, ldc});
}

void Dgemm_v2(cublasHandle_t handle, Op a_op, Op b_op, int m, int n, int k, const double*,
              const double*, int lda, const double*, int ldb, const double*, double* c, int ldc) {
  Multiply(handle, c, CUDA_R_64F, {a_op, b_op, m, n, k, lda, ldb, ldc});
}

void SgemmEx(cublasHandle_t handle, Op a_op, Op b_op, int m, int n, int k, const float*,
             const void*, cudaDataType type, int lda, const void*, cudaDataType, int ldb,
             const float*, void* c, cudaDataType, int ldc) {
  Multiply(handle, c, type, {a_op, b_op, m, n, k, lda, ldb, ldc});
}

void GemmEx(cublasHandle_t handle, Op a_op, Op b_op, int m, int n, int k, const void*, const void*,
            cudaDataType type, int lda, const void*, cudaDataType, int ldb, const void*, void* c,
            cudaDataType, int ldc, cublasComputeType_t, cublasGemmAlgo_t) {
  Multiply(handle, c, type, {a_op, b_op, m, n, k, lda, ldb, ldc});
}

void SgemmStridedBatched(cublasHandle_t handle, Op a_op, Op b_op, int m, int n, int k, const float*,
                         const float*, int lda, long long, const float*, int ldb, long long,
                         const float*, float* c, int ldc, long long, int batch) {
  Multiply(handle, c, CUDA_R_32F, {a_op, b_op, m, n, k, lda, ldb, ldc}, batch);
}

void DgemmStridedBatched(cublasHandle_t handle, Op a_op, Op b_op, int m, int n, int k,
                         const double*, const double*, int lda, long long, const double*, int ldb,
                         long long, const double*, double* c, int ldc, long long, int batch) {
  Multiply(handle, c, CUDA_R_64F, {a_op, b_op, m, n, k, lda, ldb, ldc}, batch);
}

void GemmStridedBatchedEx(cublasHandle_t handle, Op a_op, Op b_op, int m, int n, int k, const void*,
                          const void*, cudaDataType type, int lda, long long, const void*,
                          cudaDataType, int ldb, long long, const void*, void* c, cudaDataType,
                          int ldc, long long, int batch, cublasComputeType_t, cublasGemmAlgo_t) {
  Multiply(handle, c, type, {a_op, b_op, m, n, k, lda, ldb, ldc}, batch);
}

void Sgemv_v2(cublasHandle_t handle, Op, int m, int n, const float*, const float*, int lda,
              const float*, int, const float*, float* c, int) {
  Multiply(handle, c, CUDA_R_32F, {CUBLAS_OP_N, CUBLAS_OP_T, m, 1, n, lda, 1, lda});
}

void Dgemv_v2(cublasHandle_t handle, Op, int m, int n, const double*, const double*, int lda,
              const double*, int, const double*, double* c, int) {
  Multiply(handle, c, CUDA_R_64F, {CUBLAS_OP_N, CUBLAS_OP_T, m, 1, n, lda, 1, lda});
}

void Sdot_v2(cublasHandle_t handle, int length, const float*, int, const float*, int,
             float* result) {
  Dot(handle, CUDA_R_32F, length, result, sizeof *result);
}

void Ddot_v2(cublasHandle_t handle, int length, const double*, int, const double*, int,
             double* result) {
  Dot(handle, CUDA_R_64F, length, result, sizeof *result);
}

void DotEx(cublasHandle_t handle, int length, const void*, cudaDataType type, int, const void*,
           cudaDataType, int, void* result, cudaDataType result_type, cudaDataType) {
  Dot(handle, type, length, result,
      result_type == CUDA_R_64F   ? 8
      : result_type == CUDA_R_32F ? 4
                                  : 2);
}

}  // namespace api
}  // namespace gpurewind::standin
