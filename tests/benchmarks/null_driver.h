#pragma once

#include <cuda.h>

// cuLaunchKernel under a name that the recorder does not intercept.
extern "C" decltype(cuLaunchKernel) UnrecordedLaunch;

namespace gpurewind {

inline void LaunchThrough(decltype(cuLaunchKernel)* launch, uint64_t number) {
  constexpr uint64_t kKernels = 64;
  launch(reinterpret_cast<CUfunction>(0x1000 + number % kKernels * 0x100), 80, 1, 1, 256, 1, 1, 0,
         nullptr, nullptr, nullptr);
}

}  // namespace gpurewind
