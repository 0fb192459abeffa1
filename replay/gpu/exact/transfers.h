// Puts a captured copy or memset on a stream, at the replay's addresses.
#pragma once

#include "replay/gpu/device/cuda_driver.h"
#include "replay/gpu/exact/attachments.h"

namespace gpurewind::replay::gpu {

// Where one side of a copy lies in the replay. The host's rows are packed.
struct CopySide {
  uint64_t address;
  CUcontext context;  // that owns it; null on the host
};

// `context` is the stream's, and current.
CUresult EnqueueCopy(const stored::Copy& copy, CopySide to, CopySide from, CUcontext context,
                     CUstream stream);
CUresult EnqueueFill(const stored::Fill& fill, CUdeviceptr to, CUstream stream);

}  // namespace gpurewind::replay::gpu
