// The driver's stream-ordered memory pools: their settings, and how much each has reserved.
#pragma once

#include "recorder/preload/driver/call.h"

namespace gpurewind::recorder::preload {

struct PoolPlace {
  int16_t device = kNoDevice;  // none for a pool of host memory
  uint32_t index = 0;          // 0 is the device's default
};

// `device` is where to assume that a pool is, if it was neither created nor fetched in our sight.
PoolPlace FindPool(CUmemoryPool handle, int16_t device);

// Records the reserved bytes of each pool in which they have changed.
void RecordPoolLevels(Thread& thread);

CUresult GetDevicesPool(DriverCall& call, CUmemoryPool* handle, CUdevice device);
CUresult GetLocationsPool(DriverCall& call, CUmemoryPool* handle, CUmemLocation* location,
                          CUmemAllocationType type);
CUresult CreatePool(DriverCall& call, CUmemoryPool* handle, const CUmemPoolProps* properties);
CUresult DestroyPool(DriverCall& call, CUmemoryPool handle);
CUresult SetPoolAttribute(DriverCall& call, CUmemoryPool handle, CUmemPool_attribute attribute,
                          void* value);
CUresult TrimPool(DriverCall& call, CUmemoryPool handle, size_t bytes_to_keep);

}  // namespace gpurewind::recorder::preload
