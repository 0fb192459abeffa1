#pragma once

#include <cuda_runtime_api.h>

#include "standin/common/driver_client.h"

namespace gpurewind::standin {

// Makes sure that a usable context is current, as every runtime call that does work must.
void Prepare();

// The driver's handle for a kernel's host stub, or for what already is a handle.
CUkernel KernelFor(const void* function);
CUdeviceptr SymbolAddress(const void* symbol, size_t offset, size_t bytes);

// The runtime's and the driver's forms of many structures and enumerations are the same.
template <typename To, typename From>
To* As(From* pointer) {
  static_assert(sizeof(To) == sizeof(From));
  return reinterpret_cast<To*>(pointer);
}

inline CUdeviceptr* AsAddress(void** pointer) { return As<CUdeviceptr>(pointer); }

}  // namespace gpurewind::standin
