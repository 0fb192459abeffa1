#pragma once

// How the upper doubles reach the driver: as NVIDIA's libraries do, by dlopen, dlsym of
// cuGetProcAddress_v2, and look-ups by version. They never link against it.

#include <cuda.h>
#include <cudaTypedefs.h>

#include <string>

#include "standin/common/channel.h"

namespace gpurewind::standin {

struct DriverFailure {
  CUresult status;
};

// Set while a call runs for which stream 0 is the calling thread's own.
extern thread_local bool use_per_thread_stream;

void* FindInDriver(const char* name, int version, bool per_thread);
Channel& DriverChannel();

template <typename Pointer>
class DriverFunction;

template <typename... Parameters>
class DriverFunction<CUresult (*)(Parameters...)> {
 public:
  DriverFunction(const char* name, int version)
      : legacy_(FindInDriver(name, version, false)),
        per_thread_(FindInDriver(name, version, true)) {}

  CUresult Try(Parameters... arguments) const {
    void* address = use_per_thread_stream ? per_thread_ : legacy_;
    return reinterpret_cast<CUresult (*)(Parameters...)>(address)(arguments...);
  }

  void operator()(Parameters... arguments) const {
    if (const CUresult status = Try(arguments...)) throw DriverFailure{status};
  }

 private:
  void* legacy_;
  void* per_thread_;
};

// DRIVER(cuInit, 2000)(0) throws DriverFailure on an error; DRIVER(cuInit, 2000).Try(0) returns it.
#define DRIVER(name, version)                                                       \
  ([]() -> const auto& {                                                            \
    static const DriverFunction<PFN_##name##_v##version> looked_up(#name, version); \
    return looked_up;                                                               \
  }())

void StartDriver();
CUcontext PrimaryContext(int device);
// The current context. With none, device 0's primary context becomes current, as in the runtime.
CUcontext UseContext();
int CurrentDevice();

// Runs a library's call, and turns an error of the driver into `driver_status`.
int RunDefinition(const Call& call, int driver_status);

// Launches a kernel of this name that holds the stream for `duration`.
void LaunchTimedKernel(const std::string& name, CUstream stream, Nanoseconds duration);
void LaunchHostKernel(const std::string& name, CUstream stream, HostKernel kernel);

inline CUdeviceptr Address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace gpurewind::standin
