// Handlers for kernels, graphs and host functions.
#pragma once

#include "recorder/preload/driver/call.h"

namespace gpurewind::recorder::preload {

[[gnu::visibility("hidden")]] extern constinit SharedIndex<uint32_t> kernel_names;
[[gnu::cold]] uint32_t AskKernelName(CUfunction function);

inline CUresult Launch(DriverCall& call, CUfunction function, int64_t threads, CUstream stream) {
  // The name comes first, so that its look-up overlaps with the rest.
  const uint32_t known = kernel_names.Find(Word(function));
  return call.Work(known != 0 ? known : AskKernelName(function), threads)
      .On(stream)
      .Issue(CallKind::Kernel);
}

CUresult LaunchKernel(DriverCall& call, CUfunction function, int64_t grid_x, int64_t grid_y,
                      int64_t grid_z, int64_t block_x, int64_t block_y, int64_t block_z,
                      unsigned /*shared_bytes*/, CUstream stream, auto... /*arguments*/) {
  // Wraps around only for a launch that the driver refuses.
  const uint64_t threads = Word(grid_x) * grid_y * grid_z * block_x * block_y * block_z;
  return Launch(call, function, static_cast<int64_t>(threads), stream);
}

inline CUresult LaunchKernelEx(DriverCall& call, const CUlaunchConfig* config, CUfunction function,
                               void** /*parameters*/, void** /*extra*/) {
  if (config == nullptr) return call.Run(CallKind::Kernel);
  return LaunchKernel(call, function, config->gridDimX, config->gridDimY, config->gridDimZ,
                      config->blockDimX, config->blockDimY, config->blockDimZ,
                      config->sharedMemBytes, config->hStream);
}

CUresult LaunchGrid(DriverCall& call, CUfunction function, int width = 1, int height = 1,
                    CUstream stream = nullptr);
CUresult LaunchOnDevices(DriverCall& call, CUDA_LAUNCH_PARAMS* launches, unsigned count,
                         unsigned flags);
CUresult LaunchGraph(DriverCall& call, CUgraphExec graph, CUstream stream);

CUresult LaunchHostFunction(DriverCall& call, CUstream stream, auto... /*function*/) {
  return call.On(stream).Issue(CallKind::HostFunction);
}

// A launch takes either kind of handle, and each has its own queries.
enum class HandleKind : uint8_t { kUnknown, kFunction, kKernel };

struct KernelIdentity {
  HandleKind kind = HandleKind::kUnknown;
  const char* name = nullptr;  // null if the driver cannot tell, as before CUDA 12.3
};

KernelIdentity Identify(CUfunction launched);

// Where the job gets a handle. `name` may be null.
void NoteHandle(CUfunction function, const char* name);
void NoteHandle(CUkernel kernel, const char* name);

CUresult GetKernelByName(DriverCall& call, auto* kernel, auto /*module*/, const char* name) {
  const CUresult status = call.RunQuietly();
  if (status == CUDA_SUCCESS) NoteHandle(*kernel, name);
  return status;
}

void NoteHandles(CUfunction* functions, unsigned room, CUmodule module);
void NoteHandles(CUkernel* kernels, unsigned room, CUlibrary library);

CUresult ListKernels(DriverCall& call, auto* kernels, unsigned room, auto module) {
  const CUresult status = call.RunQuietly();
  if (status == CUDA_SUCCESS) NoteHandles(kernels, room, module);
  return status;
}

CUresult GetKernelsFunction(DriverCall& call, CUfunction* function, CUkernel kernel);
CUresult UnloadKernels(DriverCall& call, const void* module);
void ForgetKernelNames();

}  // namespace gpurewind::recorder::preload
