#include "replay/gpu/device/cuda_driver.h"

#include <dlfcn.h>
#include <fmt/format.h>

namespace gpurewind::replay::gpu {
namespace {

PFN_cuGetProcAddress_v12000 get_proc_address = nullptr;
DriverCalls calls;

}  // namespace

DriverError::DriverError(const char* call, CUresult result)
    : std::runtime_error(fmt::format("{} returned {}", call, DescribeStatus(result))),
      status(result) {}

Status LoadDriver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) return Status::Error("no NVIDIA driver (libcuda.so.1) was found");
  get_proc_address =
      reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(library, "cuGetProcAddress_v2"));
  if (get_proc_address == nullptr) return Status::Error("the driver is older than CUDA 12.0");
#define GPUREWIND_FIND(name, version) calls.name = GPUREWIND_FIND_CALL(name, version);
  GPUREWIND_ENGINE_DRIVER_CALLS(GPUREWIND_FIND)
#undef GPUREWIND_FIND

  int count = 0;
  CUresult status = calls.Init.Try(0U);
  if (status == CUDA_SUCCESS) status = calls.DeviceGetCount.Try(&count);
  if (status != CUDA_SUCCESS && status != CUDA_ERROR_NO_DEVICE) {
    return Status::Error("the driver failed to start with " + DescribeStatus(status));
  }
  return count > 0 ? Status() : Status::Error("the driver shows no device");
}

const DriverCalls& Cuda() { return calls; }

void* FindDriverFunction(const char* name, int version) {
  void* function = nullptr;
  const CUresult status =
      get_proc_address(name, &function, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
  return status == CUDA_SUCCESS ? function : nullptr;
}

std::string DescribeStatus(CUresult status) {
  const char* name = nullptr;
  calls.GetErrorName.Try(status, &name);
  return fmt::format("{} ({})", name != nullptr ? name : "an error", static_cast<int>(status));
}

}  // namespace gpurewind::replay::gpu
