// How CUDA words the errors that a kernel causes, in lower case: as cuGetErrorString does, and by
// the names of the driver's and the runtime's enumerators.
#pragma once

#include <string_view>

#include "base/lists/device_faults.h"

namespace gpurewind {

struct FaultMessage {
  std::string_view phrase;
  int32_t status;
  // Other programs use the phrase too, so it counts only on a line that also has kCudaWord.
  bool is_ambiguous = false;
};

inline constexpr std::string_view kCudaWord = "cuda";

// A thread of a kernel prints FILE:LINE: FUNCTION: block: [0,0,0], thread: [3,0,0] Assertion ...
inline constexpr std::string_view kAssertionPhrase = "] assertion `";

inline constexpr FaultMessage kFaultMessages[] = {
    {"an illegal memory access was encountered", kIllegalAddress},
    {"cuda_error_illegal_address", kIllegalAddress},
    {"cudaerrorillegaladdress", kIllegalAddress},
    {"device-side assert triggered", kDeviceAssertion},
    {"cuda_error_assert", kDeviceAssertion},
    {"cudaerrorassert", kDeviceAssertion},
    {"hardware stack error", 714},
    {"cuda_error_hardware_stack_error", 714},
    {"cudaerrorhardwarestackerror", 714},
    {"an illegal instruction was encountered", 715},
    {"cuda_error_illegal_instruction", 715},
    {"cudaerrorillegalinstruction", 715},
    {"misaligned address", 716, true},
    {"cuda_error_misaligned_address", 716},
    {"cudaerrormisalignedaddress", 716},
    {"operation not supported on global/shared address space", 717},
    {"cuda_error_invalid_address_space", 717},
    {"cudaerrorinvalidaddressspace", 717},
    {"invalid program counter", 718, true},
    {"cuda_error_invalid_pc", 718},
    {"cudaerrorinvalidpc", 718},
    {"unspecified launch failure", 719},
    {"cuda_error_launch_failed", 719},
    {"cudaerrorlaunchfailure", 719},
    {"uncorrectable ecc error encountered", 214},
    {"cuda_error_ecc_uncorrectable", 214},
    {"cudaerroreccuncorrectable", 214},
    {"uncorrectable nvlink error detected", 220},
    {"cuda_error_nvlink_uncorrectable", 220},
    {"cudaerrornvlinkuncorrectable", 220},
};

}  // namespace gpurewind
