#include "recorder/preload/driver/pools.h"

#include <limits>

#include "recorder/preload/driver/memory.h"

namespace gpurewind::recorder::preload {
namespace {

using schema::PoolReuse;

struct Pool {
  CUmemoryPool handle = nullptr;
  PoolPlace place;
  std::atomic<int64_t> reserved = 0;
  std::atomic<uint8_t> reuse = Bit(PoolReuse::ANY);
  // A pool is not destroyed while another thread asks the driver about it.
  std::atomic<bool> is_closed = false;
  std::atomic<int> readers = 0;
  Pool* next = nullptr;
};

PER_PROCESS SharedIndex<Pool*> pools;
PER_PROCESS std::atomic<Pool*> newest_pool = nullptr;
PER_PROCESS uint32_t created_pools = 0;
PER_PROCESS Mutex adding;

int16_t DeviceAt(const CUmemLocation& location) {
  return location.type == CU_MEM_LOCATION_TYPE_DEVICE ? static_cast<int16_t>(location.id)
                                                      : kNoDevice;
}

Pool* FindOrAdd(CUmemoryPool handle, int16_t device, bool may_be_default = true) {
  if (Pool* known = pools.Find(Word(handle)); known != nullptr || handle == nullptr) return known;
  CUmemoryPool default_pool = nullptr;
  if (may_be_default && device != kNoDevice) {
    Driver().DeviceGetDefaultMemPool(&default_pool, CUdevice{device});
  }
  adding.lock();
  Pool* pool = pools.Find(Word(handle));
  if (Pool* added = pool == nullptr ? NewForever<Pool>() : nullptr) {
    pool = added;
    pool->handle = handle;
    pool->place = {device, handle == default_pool ? 0 : ++created_pools};
    pool->next = newest_pool;
    newest_pool = pool;
    pools.Set(Word(handle), pool);
  }
  adding.unlock();
  return pool;
}

void Write(Thread& thread, const Pool* pool, MemoryAction action, uint64_t bytes) {
  if (pool == nullptr || pool->place.device == kNoDevice) return;
  // "Never release" is usually spelled as the largest unsigned number.
  const auto limited = std::min<uint64_t>(bytes, std::numeric_limits<int64_t>::max());
  thread.Write(Change(MemoryLayer::Pool, action, pool->place.device, 0,
                      static_cast<int64_t>(limited), pool->place.index));
}

void RecordLevel(Thread& thread, Pool& pool, uint64_t bytes) {
  const auto level = static_cast<int64_t>(bytes);
  if (pool.reserved.exchange(level) != level) {
    Write(thread, &pool, MemoryAction::ReservedLevel, bytes);
  }
}

uint8_t ReuseBit(CUmemPool_attribute attribute) {
  switch (attribute) {
    case CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES:
      return Bit(PoolReuse::FollowEventDependencies);
    case CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC:
      return Bit(PoolReuse::Opportunistic);
    case CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES:
      return Bit(PoolReuse::InternalDependencies);
    default:
      return 0;
  }
}

}  // namespace

PoolPlace FindPool(CUmemoryPool handle, int16_t device) {
  const Pool* pool = FindOrAdd(handle, device);
  return pool != nullptr ? pool->place : PoolPlace{device, 0};
}

void RecordPoolLevels(Thread& thread) {
  if (AnyCaptureIsOpen()) return;
  for (Pool* pool = newest_pool; pool != nullptr; pool = pool->next) {
    ++pool->readers;
    cuuint64_t bytes = 0;
    if (!pool->is_closed &&
        Driver().MemPoolGetAttribute(pool->handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes) ==
            CUDA_SUCCESS) {
      RecordLevel(thread, *pool, bytes);
    }
    --pool->readers;
  }
}

CUresult GetDevicesPool(DriverCall& call, CUmemoryPool* handle, CUdevice device) {
  const CUresult status = call.RunQuietly();
  if (status == CUDA_SUCCESS) FindOrAdd(*handle, static_cast<int16_t>(device));
  return status;
}

CUresult GetLocationsPool(DriverCall& call, CUmemoryPool* handle, CUmemLocation* location,
                          CUmemAllocationType /*type*/) {
  const CUresult status = call.RunQuietly();
  if (status == CUDA_SUCCESS) FindOrAdd(*handle, DeviceAt(*location));
  return status;
}

CUresult CreatePool(DriverCall& call, CUmemoryPool* handle, const CUmemPoolProps* properties) {
  call.Begin(CallKind::Other);
  const CUresult status = call.Forward();
  if (status == CUDA_SUCCESS) {
    const Pool* pool = FindOrAdd(*handle, DeviceAt(properties->location), false);
    if (properties->maxSize > 0) {
      Write(call.thread(), pool, MemoryAction::SetLimit, properties->maxSize);
    }
  }
  return call.End(status);
}

CUresult DestroyPool(DriverCall& call, CUmemoryPool handle) {
  Pool* pool = pools.Find(Word(handle));
  if (pool == nullptr) return call.Run();
  call.Begin(CallKind::Other);
  pool->is_closed = true;
  pools.Set(Word(handle), nullptr);
  while (pool->readers > 0) sched_yield();
  const CUresult status = call.Forward();
  if (status == CUDA_SUCCESS) {
    RecordLevel(call.thread(), *pool, 0);
  } else {
    pool->is_closed = false;
    pools.Set(Word(handle), pool);
  }
  return call.End(status);
}

CUresult SetPoolAttribute(DriverCall& call, CUmemoryPool handle, CUmemPool_attribute attribute,
                          void* value) {
  call.Begin(CallKind::Other);
  const CUresult status = call.Forward();
  Pool* pool = status == CUDA_SUCCESS ? FindOrAdd(handle, DeviceOf(call.context())) : nullptr;
  if (pool == nullptr) return call.End(status);

  if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) {
    Write(call.thread(), pool, MemoryAction::SetReleaseThreshold, *static_cast<cuuint64_t*>(value));
  } else if (const uint8_t bit = ReuseBit(attribute)) {
    pool->reuse = *static_cast<int*>(value) != 0 ? pool->reuse | bit : pool->reuse & ~bit;
    Write(call.thread(), pool, MemoryAction::SetReuse, pool->reuse);
  }
  return call.End(status);
}

CUresult TrimPool(DriverCall& call, CUmemoryPool handle, size_t bytes_to_keep) {
  call.Begin(CallKind::Other);
  const CUresult status = call.Forward();
  if (status == CUDA_SUCCESS) {
    Write(call.thread(), FindOrAdd(handle, DeviceOf(call.context())), MemoryAction::EmptyCache,
          bytes_to_keep);
    RecordPoolLevels(call.thread());
  }
  return call.End(status);
}

}  // namespace gpurewind::recorder::preload
