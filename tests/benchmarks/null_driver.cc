// A libcuda whose calls return at once, so that all a launch costs is what the recorder adds.
#include "tests/benchmarks/null_driver.h"

#include <cstdint>

namespace {

// A block's address is its number above its size.
constexpr int kSizeBits = 32;
constexpr size_t kCardSize = size_t{1} << kSizeBits;
size_t free_memory = kCardSize;
uint64_t blocks = 0;

}  // namespace

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = reinterpret_cast<CUcontext>(0x100);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  *device = 0;
  return CUDA_SUCCESS;
}

CUresult cuFuncGetName(const char** name, CUfunction) {
  *name = "empty";
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  *free = free_memory;
  *total = kCardSize;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  if (size > free_memory || size == kCardSize) return CUDA_ERROR_OUT_OF_MEMORY;
  free_memory -= size;
  *address = ++blocks << kSizeBits | size;
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  free_memory += address % kCardSize;
  return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void*, size_t, unsigned) { return CUDA_SUCCESS; }

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* memory, unsigned) {
  *address = reinterpret_cast<CUdeviceptr>(memory);
  return CUDA_SUCCESS;
}

CUresult cuStreamWriteValue64(CUstream, CUdeviceptr address, cuuint64_t value, unsigned) {
  *reinterpret_cast<volatile cuuint64_t*>(address) = value;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, CUstream, void**, void**) {
  return CUDA_SUCCESS;
}

extern "C" [[gnu::alias("cuLaunchKernel")]] decltype(cuLaunchKernel) UnrecordedLaunch;
