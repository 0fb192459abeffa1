#include "recorder/preload/driver/launches.h"

namespace gpurewind::preload {

PER_PROCESS SharedIndex<uint32_t> kernel_names;

namespace {

bool DriverKnowsNames() { return Driver().FuncGetName.function != nullptr; }

}  // namespace

uint32_t AskKernelName(CUfunction function) {
  if (function == nullptr) return 0;
  // A launch also accepts a CUkernel in place of the function.
  const char* name = nullptr;
  if (Driver().FuncGetName(&name, function) != CUDA_SUCCESS &&
      Driver().KernelGetName(&name, reinterpret_cast<CUkernel>(function)) != CUDA_SUCCESS) {
    return 0;
  }
  const uint32_t text = name != nullptr ? Text(name) : 0;
  kernel_names.Set(Word(function), text);
  return text;
}

CUresult LaunchGrid(DriverCall& call, CUfunction function, int /*width*/, int /*height*/,
                    CUstream stream) {
  return Launch(call, function, kUnknownSize, stream);
}

CUresult LaunchOnDevices(DriverCall& call, CUDA_LAUNCH_PARAMS* launches, unsigned count,
                         unsigned /*flags*/) {
  if (launches == nullptr || count == 0) return call.Run(CallKind::Kernel);
  if (count > 1) {
    WriteGap(GapKind::MissedCalls, "a launch on several devices counts for the first only", Now(),
             Now(), count - 1);
  }
  const CUDA_LAUNCH_PARAMS& first = launches[0];
  return LaunchKernel(call, first.function, first.gridDimX, first.gridDimY, first.gridDimZ,
                      first.blockDimX, first.blockDimY, first.blockDimZ, first.sharedMemBytes,
                      first.hStream);
}

CUresult LaunchGraph(DriverCall& call, CUgraphExec graph, CUstream stream) {
  return call.On(stream).Object(graph).Issue(CallKind::GraphLaunch);
}

void NoteKernelName(const void* kernel, const char* name) {
  if (!DriverKnowsNames()) kernel_names.Set(Word(kernel), Text(name));
}

CUresult GetKernelsFunction(DriverCall& call, CUfunction* function, CUkernel kernel) {
  const CUresult status = call.Forward();
  if (status == CUDA_SUCCESS && !DriverKnowsNames()) {
    kernel_names.Set(Word(*function), kernel_names.Find(Word(kernel)));
  }
  return status;
}

CUresult UnloadKernels(DriverCall& call, const void* /*module*/) {
  const CUresult status = call.Run();
  ForgetKernelNames();
  return status;
}

void ForgetKernelNames() {
  // With an older driver, the next look-up of a reused handle renames it.
  if (DriverKnowsNames()) kernel_names.ForgetIf([](uint32_t) { return true; });
}

}  // namespace gpurewind::preload
