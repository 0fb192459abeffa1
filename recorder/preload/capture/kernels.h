// Launches, with their arguments and attributes, and the tensor maps among those arguments.
#pragma once

#include <span>

#include "recorder/preload/capture/images.h"
#include "recorder/preload/capture/native_sites.h"
#include "recorder/preload/capture/store.h"

namespace gpurewind::recorder::preload::capture {

// `node` is the graph's node that launches it, or null.
void AttachLaunch(Time time, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS& launch,
                  std::span<const CUlaunchAttribute> attributes);

void AttachOmission(Time time, CUgraphNode node, std::string_view reason);

void LaunchKernel(DriverCall& call, CUfunction function, unsigned grid_x, unsigned grid_y,
                  unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z,
                  unsigned shared_bytes, CUstream stream, void** arguments, void** extra);
// The cooperative launch, which has no `extra`.
void LaunchKernel(DriverCall& call, CUfunction function, unsigned grid_x, unsigned grid_y,
                  unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z,
                  unsigned shared_bytes, CUstream stream, void** arguments);
void LaunchKernelEx(DriverCall& call, const CUlaunchConfig* config, CUfunction function,
                    void** arguments, void** extra);

void NoteTensorMap(DriverCall& call, const CUtensorMap* map, const void* address);

void EncodeTensorMap(DriverCall& call, const CUtensorMap* map, CUtensorMapDataType /*type*/,
                     cuuint32_t /*rank*/, const void* address, auto... /*shape*/) {
  NoteTensorMap(call, map, address);
}

}  // namespace gpurewind::recorder::preload::capture
