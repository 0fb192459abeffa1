// libcudart.so.12: the functions whose name, parameters or layout differ from CUDA 13's. The loader
// finds all others in libcudart.so.13, whose symbols carry no version.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstring>

#include "standin/common/driver_client.h"

namespace gpurewind::standin {
namespace {

constexpr size_t kOldPropertiesBytes = 1032;

// CUDA 12's cudaDeviceProp is CUDA 13's with eight more integers in it, and so other padding.
void WriteOldProperties(const cudaDeviceProp& current, int device, char* old) {
  std::memset(old, 0, kOldPropertiesBytes);
  size_t written = 0;
  const auto copy = [&](const auto& first, const auto& last) {
    const auto* begin = reinterpret_cast<const char*>(&first);
    const size_t bytes = reinterpret_cast<const char*>(&last) + sizeof last - begin;
    written = RoundUp(written, alignof(decltype(first)));
    std::memcpy(old + written, begin, bytes);
    written += bytes;
  };
  const auto insert = [&](CUdevice_attribute attribute) {
    int value = 0;
    DRIVER(cuDeviceGetAttribute, 2000)(&value, attribute, device);
    copy(value, value);
  };
  copy(current.name, current.maxGridSize);
  insert(CU_DEVICE_ATTRIBUTE_CLOCK_RATE);
  copy(current.totalConstMem, current.texturePitchAlignment);
  insert(CU_DEVICE_ATTRIBUTE_GPU_OVERLAP);
  copy(current.multiProcessorCount, current.multiProcessorCount);
  insert(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT);
  copy(current.integrated, current.canMapHostMemory);
  insert(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE);
  copy(current.maxTexture1D, current.maxTexture1DMipmap);
  insert(CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_LINEAR_WIDTH);
  copy(current.maxTexture2D, current.maxSurfaceCubemapLayered);
  copy(current.surfaceAlignment, current.unifiedAddressing);
  insert(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
  copy(current.memoryBusWidth, current.localL1CacheSupported);
  copy(current.sharedMemPerMultiprocessor, current.hostNativeAtomicSupported);
  insert(CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO);
  copy(current.pageableMemoryAccess, current.cooperativeLaunch);
  insert(CU_DEVICE_ATTRIBUTE_COOPERATIVE_MULTI_DEVICE_LAUNCH);
  copy(current.sharedMemPerBlockOptin, current.unifiedFunctionPointers);
}

int InContext(const std::function<void()>& call) try {
  UseContext();
  call();
  return cudaSuccess;
} catch (const DriverFailure& failure) {
  return failure.status;
}

}  // namespace

// Only a program that asks for `symbol` from CUDA 12 gets this definition.
#define CUDA_12(symbol)                                            \
  __asm__(".symver old_" #symbol ", " #symbol "@libcudart.so.12"); \
  extern "C" int old_##symbol

CUDA_12(cudaRuntimeGetVersion)(int* version) {
  *version = 12090;
  return cudaSuccess;
}

CUDA_12(cudaGetDeviceProperties_v2)(char* old, int device) {
  cudaDeviceProp current;
  const cudaError_t status = cudaGetDeviceProperties(&current, device);
  if (status == cudaSuccess) WriteOldProperties(current, device, old);
  return status;
}

CUDA_12(cudaStreamGetCaptureInfo_v2)(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                     CUgraph* graph, const CUgraphNode** frontier, size_t* count) {
  return InContext(
      [&] { DRIVER(cuStreamGetCaptureInfo, 11030)(stream, status, id, graph, frontier, count); });
}

CUDA_12(cudaGraphNodeGetDependencies)(CUgraphNode node, CUgraphNode* dependencies, size_t* count) {
  return InContext([&] { DRIVER(cuGraphNodeGetDependencies, 10000)(node, dependencies, count); });
}

CUDA_12(cudaMemAdvise)(CUdeviceptr address, size_t bytes, CUmem_advise advice, int device) {
  return InContext([&] { DRIVER(cuMemAdvise, 8000)(address, bytes, advice, device); });
}

CUDA_12(cudaMemPrefetchAsync)(CUdeviceptr address, size_t bytes, int device, CUstream stream) {
  return InContext([&] { DRIVER(cuMemPrefetchAsync, 8000)(address, bytes, device, stream); });
}

}  // namespace gpurewind::standin
