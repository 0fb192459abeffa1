// The runtime double: errors, devices and look-ups.

#include <cudaProfilerTypedefs.h>

#include <atomic>
#include <utility>

#include "standin/runtime/runtime.h"

namespace gpurewind::standin {
namespace {

thread_local cudaError_t last_error = cudaSuccess;
std::atomic<bool> any_device_was_reset = false;

// The runtime and the driver give the same numbers to the errors that they share.
int Run(const Call& call) {
  const bool outer = std::exchange(use_per_thread_stream, call.per_thread);
  int status = cudaSuccess;
  try {
    status = call.definition(call.parameters);
  } catch (const Failure& failure) {
    last_error = static_cast<cudaError_t>(status = failure.status);
  } catch (const DriverFailure& failure) {
    last_error = static_cast<cudaError_t>(status = failure.status);
  }
  use_per_thread_stream = outer;
  return status;
}

int Attribute(CUdevice_attribute attribute, int device) {
  int value = 0;
  DRIVER(cuDeviceGetAttribute, 2000)(&value, attribute, device);
  return value;
}

}  // namespace

int Enter(const Call& call) try {
  Observer* observer = DriverChannel().GetObserver();
  return observer != nullptr ? observer->Around(Layer::kRuntime, call, Run) : Run(call);
} catch (const DriverFailure&) {
  return cudaErrorInsufficientDriver;
}

void Prepare() {
  UseContext();
  if (any_device_was_reset) PrimaryContext(CurrentDevice());
}

extern "C" const char* cudaGetErrorName(cudaError_t error) {
  const char* name = StatusName(error);
  return name != nullptr ? name : "unrecognized error code";
}

extern "C" const char* cudaGetErrorString(cudaError_t error) {
  const char* text = nullptr;
  DRIVER(cuGetErrorString, 6000).Try(static_cast<CUresult>(error), &text);
  return text != nullptr ? text : cudaGetErrorName(error);
}

namespace api {

cudaError_t GetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t PeekAtLastError() { return last_error; }

void DriverGetVersion(int* version) { DRIVER(cuDriverGetVersion, 2020)(version); }

void RuntimeGetVersion(int* version) { *version = CUDART_VERSION; }

void GetDriverEntryPointByVersion(const char* name, void** address, unsigned version,
                                  unsigned long long flags,
                                  cudaDriverEntryPointQueryResult* result) {
  StartDriver();
  if (flags == cudaEnableDefault && use_per_thread_stream) flags = cudaEnablePerThreadDefaultStream;
  DRIVER(cuGetProcAddress, 12000)(name, address, version, flags,
                                  As<CUdriverProcAddressQueryResult>(result));
}

void GetDriverEntryPoint(const char* name, void** address, unsigned long long flags,
                         cudaDriverEntryPointQueryResult* result) {
  GetDriverEntryPointByVersion(name, address, CUDART_VERSION, flags, result);
}

void GetDeviceCount(int* count) {
  SetIfAsked(count, 0);
  StartDriver();
  DRIVER(cuDeviceGetCount, 2000)(count);
}

void GetDevice(int* device) {
  Require(device != nullptr, cudaErrorInvalidValue);
  *device = CurrentDevice();
}

void SetDevice(int device) { DRIVER(cuCtxSetCurrent, 4000)(PrimaryContext(device)); }

void SetDeviceFlags(unsigned flags) {
  DRIVER(cuDevicePrimaryCtxSetFlags, 11000)(CurrentDevice(), flags);
}

void DeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  StartDriver();
  DRIVER(cuDeviceGetAttribute, 2000)(value, static_cast<CUdevice_attribute>(attribute), device);
}

void GetDeviceProperties(cudaDeviceProp* properties, int device) {
  StartDriver();
  Require(properties != nullptr, cudaErrorInvalidValue);
  cudaDeviceProp& out = *properties = {};
  DRIVER(cuDeviceGetName, 2000)(out.name, sizeof out.name, device);
  DRIVER(cuDeviceGetUuid, 11040)(&out.uuid, device);
  DRIVER(cuDeviceTotalMem, 3020)(&out.totalGlobalMem, device);
#define FILL(field, attribute) out.field = Attribute(CU_DEVICE_ATTRIBUTE_##attribute, device)
  FILL(sharedMemPerBlock, MAX_SHARED_MEMORY_PER_BLOCK);
  FILL(regsPerBlock, MAX_REGISTERS_PER_BLOCK);
  FILL(warpSize, WARP_SIZE);
  FILL(memPitch, MAX_PITCH);
  FILL(maxThreadsPerBlock, MAX_THREADS_PER_BLOCK);
  FILL(maxThreadsDim[0], MAX_BLOCK_DIM_X);
  FILL(maxThreadsDim[1], MAX_BLOCK_DIM_Y);
  FILL(maxThreadsDim[2], MAX_BLOCK_DIM_Z);
  FILL(maxGridSize[0], MAX_GRID_DIM_X);
  FILL(maxGridSize[1], MAX_GRID_DIM_Y);
  FILL(maxGridSize[2], MAX_GRID_DIM_Z);
  FILL(totalConstMem, TOTAL_CONSTANT_MEMORY);
  FILL(major, COMPUTE_CAPABILITY_MAJOR);
  FILL(minor, COMPUTE_CAPABILITY_MINOR);
  FILL(textureAlignment, TEXTURE_ALIGNMENT);
  FILL(texturePitchAlignment, TEXTURE_PITCH_ALIGNMENT);
  FILL(multiProcessorCount, MULTIPROCESSOR_COUNT);
  FILL(canMapHostMemory, CAN_MAP_HOST_MEMORY);
  FILL(concurrentKernels, CONCURRENT_KERNELS);
  FILL(pciBusID, PCI_BUS_ID);
  FILL(asyncEngineCount, ASYNC_ENGINE_COUNT);
  FILL(unifiedAddressing, UNIFIED_ADDRESSING);
  FILL(memoryBusWidth, GLOBAL_MEMORY_BUS_WIDTH);
  FILL(l2CacheSize, L2_CACHE_SIZE);
  FILL(maxThreadsPerMultiProcessor, MAX_THREADS_PER_MULTIPROCESSOR);
  FILL(streamPrioritiesSupported, STREAM_PRIORITIES_SUPPORTED);
  FILL(globalL1CacheSupported, GLOBAL_L1_CACHE_SUPPORTED);
  FILL(localL1CacheSupported, LOCAL_L1_CACHE_SUPPORTED);
  FILL(sharedMemPerMultiprocessor, MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  FILL(regsPerMultiprocessor, MAX_REGISTERS_PER_MULTIPROCESSOR);
  FILL(managedMemory, MANAGED_MEMORY);
  FILL(concurrentManagedAccess, CONCURRENT_MANAGED_ACCESS);
  FILL(computePreemptionSupported, COMPUTE_PREEMPTION_SUPPORTED);
  FILL(canUseHostPointerForRegisteredMem, CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM);
  FILL(cooperativeLaunch, COOPERATIVE_LAUNCH);
  FILL(sharedMemPerBlockOptin, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  FILL(maxBlocksPerMultiProcessor, MAX_BLOCKS_PER_MULTIPROCESSOR);
  FILL(reservedSharedMemPerBlock, RESERVED_SHARED_MEMORY_PER_BLOCK);
  FILL(hostRegisterSupported, HOST_REGISTER_SUPPORTED);
  FILL(memoryPoolsSupported, MEMORY_POOLS_SUPPORTED);
#undef FILL
}

void DeviceGetPCIBusId(char* text, int length, int device) {
  StartDriver();
  DRIVER(cuDeviceGetPCIBusId, 4010)(text, length, device);
}

void DeviceGetStreamPriorityRange(int* least, int* greatest) {
  Prepare();
  DRIVER(cuCtxGetStreamPriorityRange, 5050)(least, greatest);
}

void DeviceSetLimit(cudaLimit limit, size_t value) {
  Prepare();
  DRIVER(cuCtxSetLimit, 3010)(static_cast<CUlimit>(limit), value);
}

void DeviceGetLimit(size_t* value, cudaLimit limit) {
  Prepare();
  DRIVER(cuCtxGetLimit, 3010)(value, static_cast<CUlimit>(limit));
}

void DeviceSynchronize() {
  Prepare();
  DRIVER(cuCtxSynchronize, 13000)(UseContext());
}

void DeviceReset() {
  DRIVER(cuDevicePrimaryCtxReset, 11000)(CurrentDevice());
  any_device_was_reset = true;
}

void DeviceCanAccessPeer(int* can, int device, int peer) {
  StartDriver();
  DRIVER(cuDeviceCanAccessPeer, 4000)(can, device, peer);
}

void DeviceEnablePeerAccess(int peer, unsigned flags) {
  Prepare();
  DRIVER(cuCtxEnablePeerAccess, 4000)(PrimaryContext(peer), flags);
}

void DeviceDisablePeerAccess(int peer) {
  Prepare();
  DRIVER(cuCtxDisablePeerAccess, 4000)(PrimaryContext(peer));
}

void ProfilerStart() {
  Prepare();
  DRIVER(cuProfilerStart, 4000)();
}

void ProfilerStop() {
  Prepare();
  DRIVER(cuProfilerStop, 4000)();
}

}  // namespace api
}  // namespace gpurewind::standin
