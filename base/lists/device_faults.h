// Which of the driver's statuses say that work failed on the device. They are numbers here, so that
// a trace can be read where there is no CUDA.
#pragma once

#include <cstdint>

namespace gpurewind {

inline constexpr int32_t kIllegalAddress = 700;
inline constexpr int32_t kLaunchTimeout = 702;
inline constexpr int32_t kDeviceAssertion = 710;

// Uncorrectable errors of memory and of NVLink.
constexpr bool IsHardwareFault(int32_t status) { return status == 214 || status == 220; }

// Every later call on the context repeats these.
constexpr bool IsDeviceFault(int32_t status) {
  return status == kIllegalAddress || status == kLaunchTimeout || status == kDeviceAssertion ||
         (status >= 714 && status <= 719) || IsHardwareFault(status);
}

}  // namespace gpurewind
