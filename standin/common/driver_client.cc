#include "standin/common/driver_client.h"

#include <dlfcn.h>

#include <map>
#include <mutex>

namespace gpurewind::standin {
namespace {

constexpr int kFirstPerThreadVersion = 7000;

void* DriverSymbol(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  void* address = library != nullptr ? dlsym(library, name) : nullptr;
  if (address == nullptr) throw DriverFailure{CUDA_ERROR_NO_DEVICE};
  return address;
}

// The opening moves of NVIDIA's runtime, which an interposer has to survive.
PFN_cuGetProcAddress_v12000 FindLookUp() {
  const auto first =
      reinterpret_cast<PFN_cuGetProcAddress_v12000>(DriverSymbol("cuGetProcAddress_v2"));
  void* found = nullptr;
  first("", &found, 0, 0, nullptr);
  first("cuGetProcAddress", &found, 11030, 0, nullptr);
  first("cuGetProcAddress", &found, 12000, 0, nullptr);
  if (found == nullptr) throw DriverFailure{CUDA_ERROR_NOT_FOUND};
  return reinterpret_cast<PFN_cuGetProcAddress_v12000>(found);
}

struct LoadedKernels {
  std::mutex mutex;
  std::map<std::string, CUkernel> by_name;
};

CUfunction LoadKernel(const std::string& name, const char* parameter_and_body) {
  UseContext();
  LoadedKernels& loaded = The<LoadedKernels>();
  const std::lock_guard lock(loaded.mutex);
  CUkernel& kernel = loaded.by_name[name];
  if (kernel == nullptr) {
    const std::string ptx = ".version 7.0\n.target sm_52\n.address_size 64\n.visible .entry " +
                            name + parameter_and_body;
    CUlibrary library = nullptr;
    DRIVER(cuLibraryLoadData, 12000)(&library, ptx.c_str(), nullptr, nullptr, 0, nullptr, nullptr,
                                     0);
    DRIVER(cuLibraryGetKernel, 12000)(&kernel, library, name.c_str());
  }
  CUfunction function = nullptr;
  DRIVER(cuKernelGetFunction, 12000)(&function, kernel);
  return function;
}

}  // namespace

thread_local bool use_per_thread_stream = false;

void* FindInDriver(const char* name, int version, bool per_thread) {
  static const PFN_cuGetProcAddress_v12000 look_up = FindLookUp();
  void* address = nullptr;
  look_up(name, &address, per_thread ? std::max(version, kFirstPerThreadVersion) : version,
          per_thread ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : CU_GET_PROC_ADDRESS_DEFAULT,
          nullptr);
  if (address == nullptr) throw DriverFailure{CUDA_ERROR_NOT_FOUND};
  return address;
}

Channel& DriverChannel() {
  static Channel* const channel = reinterpret_cast<Channel* (*)()>(DriverSymbol(kChannelSymbol))();
  return *channel;
}

void StartDriver() {
  static const CUresult status = DRIVER(cuInit, 2000).Try(0);
  if (status != CUDA_SUCCESS) throw DriverFailure{status};
}

CUcontext PrimaryContext(int device) {
  StartDriver();
  unsigned flags = 0;
  int active = 0;
  DRIVER(cuDevicePrimaryCtxGetState, 7000)(device, &flags, &active);
  static std::mutex mutex;
  static CUcontext retained[kMaxDevices];
  const std::lock_guard lock(mutex);
  if (retained[device] == nullptr || active == 0) {
    DRIVER(cuDevicePrimaryCtxRetain, 7000)(&retained[device], device);
  }
  return retained[device];
}

CUcontext UseContext() {
  StartDriver();
  CUcontext context = nullptr;
  DRIVER(cuCtxGetCurrent, 4000)(&context);
  if (context == nullptr) {
    context = PrimaryContext(0);
    DRIVER(cuCtxSetCurrent, 4000)(context);
  }
  return context;
}

int CurrentDevice() {
  StartDriver();
  CUdevice device = 0;
  const CUresult status = DRIVER(cuCtxGetDevice, 2000).Try(&device);
  if (status != CUDA_SUCCESS && status != CUDA_ERROR_INVALID_CONTEXT) throw DriverFailure{status};
  return device;
}

int RunDefinition(const Call& call, int driver_status) {
  try {
    return call.definition(call.parameters);
  } catch (const Failure& failure) {
    return failure.status;
  } catch (const DriverFailure&) {
    return driver_status;
  }
}

void LaunchTimedKernel(const std::string& name, CUstream stream, Nanoseconds duration) {
  CUfunction function = LoadKernel(name, R"((.param .u64 nanoseconds) {
  .reg .u64 now, end;
  .reg .pred early;
  ld.param.u64 end, [nanoseconds];
  mov.u64 now, %globaltimer;
  add.u64 end, end, now;
again:
  mov.u64 now, %globaltimer;
  setp.lt.u64 early, now, end;
  @early bra again;
  ret;
})");
  void* arguments[] = {&duration};
  DRIVER(cuLaunchKernel, 4000)(function, 1, 1, 1, 128, 1, 1, 0, stream, arguments, nullptr);
}

void LaunchHostKernel(const std::string& name, CUstream stream, HostKernel kernel) {
  CUfunction function = LoadKernel(name, "(.param .align 8 .b8 host_kernel[16]) { ret; }");
  size_t size = sizeof kernel;
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &kernel, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                   CU_LAUNCH_PARAM_END};
  const CUlaunchConfig config = {1, 1, 1, 512, 1, 1, 0, stream};
  DRIVER(cuLaunchKernelEx, 11060)(&config, function, nullptr, extra);
}

}  // namespace gpurewind::standin
