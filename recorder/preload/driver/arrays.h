// Handlers for CUDA arrays, which back textures. An array has no address, so it is recorded as
// virtual memory is, under its handle. Its size is that of its elements: the driver tells no other.
#pragma once

#include "recorder/preload/driver/call.h"

namespace gpurewind::recorder::preload {

CUresult CreateArray(DriverCall& call, CUarray* array, const CUDA_ARRAY_DESCRIPTOR* shape);
CUresult CreateArray(DriverCall& call, CUarray* array, const CUDA_ARRAY3D_DESCRIPTOR* shape);
CUresult CreateArray(DriverCall& call, CUmipmappedArray* array,
                     const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels);
CUresult DestroyArray(DriverCall& call, const void* array);

}  // namespace gpurewind::recorder::preload
