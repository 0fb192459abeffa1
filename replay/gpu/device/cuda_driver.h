// The CUDA driver, loaded at run time so that every other command works without one.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <stdexcept>
#include <string>

#include "base/status.h"

namespace gpurewind::replay::gpu {

// name, and the version of its signature
#define GPUREWIND_ENGINE_DRIVER_CALLS(CALL) \
  CALL(CtxSetCurrent, 4000)                 \
  CALL(CtxSynchronize, 2000)                \
  CALL(DeviceGet, 2000)                     \
  CALL(DeviceGetCount, 2000)                \
  CALL(DeviceGetName, 2000)                 \
  CALL(DevicePrimaryCtxRetain, 7000)        \
  CALL(DeviceTotalMem, 3020)                \
  CALL(DriverGetVersion, 2020)              \
  CALL(EventCreate, 2000)                   \
  CALL(EventElapsedTime, 2000)              \
  CALL(EventQuery, 2000)                    \
  CALL(EventRecord, 2000)                   \
  CALL(EventSynchronize, 2000)              \
  CALL(GetErrorName, 6000)                  \
  CALL(Init, 2000)                          \
  CALL(LaunchKernel, 4000)                  \
  CALL(MemAddressFree, 10020)               \
  CALL(MemAddressReserve, 10020)            \
  CALL(MemAlloc, 3020)                      \
  CALL(MemAllocFromPoolAsync, 11020)        \
  CALL(MemAllocManaged, 6000)               \
  CALL(MemCreate, 10020)                    \
  CALL(MemFree, 3020)                       \
  CALL(MemFreeAsync, 11020)                 \
  CALL(MemFreeHost, 2000)                   \
  CALL(MemGetAllocationGranularity, 10020)  \
  CALL(MemGetInfo, 3020)                    \
  CALL(MemHostAlloc, 2020)                  \
  CALL(MemHostGetDevicePointer, 3020)       \
  CALL(MemHostRegister, 6050)               \
  CALL(MemMap, 10020)                       \
  CALL(MemPoolCreate, 11020)                \
  CALL(MemPoolGetAttribute, 11020)          \
  CALL(MemPoolSetAttribute, 11020)          \
  CALL(MemPoolTrimTo, 11020)                \
  CALL(MemRelease, 10020)                   \
  CALL(MemSetAccess, 10020)                 \
  CALL(MemUnmap, 10020)                     \
  CALL(MemcpyAsync, 4000)                   \
  CALL(MemsetD8Async, 3020)                 \
  CALL(ModuleGetFunction, 2000)             \
  CALL(ModuleLoadData, 2000)                \
  CALL(StreamCreateWithPriority, 5050)      \
  CALL(StreamQuery, 2000)                   \
  CALL(StreamSynchronize, 2000)             \
  CALL(StreamWaitEvent, 3020)               \
  CALL(StreamWaitValue64, 11070)

// Ends the replay's process. A sticky status makes the outcome a fault, and any other an error.
struct DriverError : std::runtime_error {
  DriverError(const char* call, CUresult result);

  CUresult status;
};

// Calling it throws DriverError on failure; Try returns the status instead.
template <typename Function>
struct DriverCall {
  CUresult Try(auto... arguments) const {
    return function != nullptr ? function(arguments...) : CUDA_ERROR_NOT_SUPPORTED;
  }
  void operator()(auto... arguments) const { Unless(CUDA_SUCCESS, arguments...); }
  // False if the call returned `expected`, which is then no failure.
  bool Unless(CUresult expected, auto... arguments) const {
    const CUresult status = Try(arguments...);
    if (status != CUDA_SUCCESS && status != expected) throw DriverError(name, status);
    return status == CUDA_SUCCESS;
  }

  Function function = nullptr;
  const char* name = "";
};

struct DriverCalls {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define GPUREWIND_DECLARE(name, version) DriverCall<PFN_cu##name##_v##version> name;
  GPUREWIND_ENGINE_DRIVER_CALLS(GPUREWIND_DECLARE)
#undef GPUREWIND_DECLARE
};

// Loads and initialises the driver, or says why there is no GPU. CUDA does not survive a fork, so
// only a child process may call this.
Status LoadDriver();

// These need LoadDriver to have succeeded.
const DriverCalls& Cuda();
// Null if the driver lacks it.
void* FindDriverFunction(const char* name, int version);
// As in "CUDA_ERROR_ILLEGAL_ADDRESS (700)".
std::string DescribeStatus(CUresult status);

// For a call that the table above does not list: GPUREWIND_FIND_CALL(LaunchKernelEx, 11060).
#define GPUREWIND_FIND_CALL(name, version)                                  \
  ::gpurewind::replay::gpu::DriverCall<PFN_cu##name##_v##version> {         \
    reinterpret_cast<PFN_cu##name##_v##version>(                            \
        ::gpurewind::replay::gpu::FindDriverFunction("cu" #name, version)), \
        "cu" #name                                                          \
  }

}  // namespace gpurewind::replay::gpu
