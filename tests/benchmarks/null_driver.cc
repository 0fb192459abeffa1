// A libcuda whose calls return at once, so that all a launch costs is what the recorder adds.
#include "tests/benchmarks/null_driver.h"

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
