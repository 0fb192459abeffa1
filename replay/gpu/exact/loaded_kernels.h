// The job's kernels, loaded on the replay's devices.
#pragma once

#include "replay/gpu/device/cuda_driver.h"
#include "replay/gpu/exact/capture.h"

namespace gpurewind::replay::gpu {

// Every method needs the context of its `device` to be current.
class LoadedKernels {
 public:
  explicit LoadedKernels(const Capture& capture) : capture_(capture) {}

  // Says why the kernel cannot run here, if it cannot. A load may wait for the device, so all of
  // them belong before the replay starts.
  Status Load(int16_t device, const KernelCommand& kernel);
  // 0 if its module cannot be loaded.
  CUdeviceptr AddressOf(int16_t device, const Record<stored::Global>& global);

  // The kernel must have been loaded. `arguments` take the place of its recorded ones.
  CUresult Launch(int16_t device, const KernelCommand& kernel, std::string& arguments,
                  CUstream stream);

 private:
  struct Function {
    Status status;
    CUfunction handle = nullptr;
    std::map<int, int> settings;  // as they stand
  };

  const Result<CUmodule>& LoadModule(int16_t device, uint32_t module);
  Status LoadFunction(int16_t device, const CapturedFunction& captured, CUfunction& handle);
  static Status Configure(Function& function, const KernelCommand& kernel);

  const Capture& capture_;
  std::map<uint64_t, std::string> images_;  // the driver may read them for as long as it likes
  std::map<std::pair<int16_t, uint32_t>, Result<CUmodule>> modules_;
  std::map<std::pair<int16_t, const CapturedFunction*>, Function> functions_;
};

}  // namespace gpurewind::replay::gpu
