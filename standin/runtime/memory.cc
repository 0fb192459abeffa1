// The runtime double: memory, pools and copies.

#include "standin/runtime/runtime.h"

namespace gpurewind::standin {
namespace {

CUDA_MEMCPY2D Rectangle(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                        size_t width, size_t height) {
  return {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
          .srcDevice = Address(from),
          .srcPitch = from_pitch,
          .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
          .dstDevice = Address(to),
          .dstPitch = to_pitch,
          .WidthInBytes = width,
          .Height = height};
}

void* SymbolPointer(const void* symbol, size_t offset, size_t bytes) {
  return reinterpret_cast<void*>(SymbolAddress(symbol, offset, bytes));
}

CUmemLocation Location(cudaMemLocation location) { return *As<CUmemLocation>(&location); }

}  // namespace

namespace api {

void MemGetInfo(size_t* free, size_t* total) {
  Prepare();
  DRIVER(cuMemGetInfo, 3020)(free, total);
}

void Malloc(void** pointer, size_t bytes) {
  Prepare();
  SetIfAsked(pointer, nullptr);
  if (bytes > 0) DRIVER(cuMemAlloc, 3020)(AsAddress(pointer), bytes);
}

void MallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  Prepare();
  DRIVER(cuMemAllocPitch, 3020)(AsAddress(pointer), pitch, width, height, 4);
}

void MallocManaged(void** pointer, size_t bytes, unsigned flags) {
  Prepare();
  DRIVER(cuMemAllocManaged, 6000)(AsAddress(pointer), bytes, flags);
}

void Free(void* pointer) {
  Prepare();
  if (pointer != nullptr) DRIVER(cuMemFree, 3020)(Address(pointer));
}

void HostAlloc(void** pointer, size_t bytes, unsigned flags) {
  Prepare();
  DRIVER(cuMemHostAlloc, 2020)(pointer, bytes, flags);
}

void MallocHost(void** pointer, size_t bytes) { HostAlloc(pointer, bytes, 0); }

void FreeHost(void* pointer) {
  Prepare();
  DRIVER(cuMemFreeHost, 2000)(pointer);
}

void HostRegister(void* pointer, size_t bytes, unsigned flags) {
  Prepare();
  DRIVER(cuMemHostRegister, 6050)(pointer, bytes, flags);
}

void HostUnregister(void* pointer) {
  Prepare();
  DRIVER(cuMemHostUnregister, 4000)(pointer);
}

void HostGetDevicePointer(void** device, void* host, unsigned flags) {
  Prepare();
  DRIVER(cuMemHostGetDevicePointer, 3020)(AsAddress(device), host, flags);
}

void PointerGetAttributes(cudaPointerAttributes* out, const void* pointer) {
  StartDriver();
  Require(out != nullptr, cudaErrorInvalidValue);
  CUpointer_attribute asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                 CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                 CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                 CU_POINTER_ATTRIBUTE_HOST_POINTER};
  unsigned managed = 0;
  void* answers[] = {&out->type, &managed, &out->device, &out->devicePointer, &out->hostPointer};
  DRIVER(cuPointerGetAttributes, 7000)(std::size(asked), asked, answers, Address(pointer));
  if (managed != 0) out->type = cudaMemoryTypeManaged;
}

void MemAdvise(const void* pointer, size_t bytes, cudaMemoryAdvise advice,
               cudaMemLocation location) {
  Prepare();
  DRIVER(cuMemAdvise, 12020)(Address(pointer), bytes, static_cast<CUmem_advise>(advice),
                             Location(location));
}

void MemPrefetchAsync(const void* pointer, size_t bytes, cudaMemLocation location, unsigned flags,
                      cudaStream_t stream) {
  Prepare();
  DRIVER(cuMemPrefetchAsync, 12020)(Address(pointer), bytes, Location(location), flags, stream);
}

void MallocAsync(void** pointer, size_t bytes, cudaStream_t stream) {
  Prepare();
  DRIVER(cuMemAllocAsync, 11020)(AsAddress(pointer), bytes, stream);
}

void MallocFromPoolAsync(void** pointer, size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
  Prepare();
  DRIVER(cuMemAllocFromPoolAsync, 11020)(AsAddress(pointer), bytes, pool, stream);
}

void FreeAsync(void* pointer, cudaStream_t stream) {
  Prepare();
  DRIVER(cuMemFreeAsync, 11020)(Address(pointer), stream);
}

void DeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
  StartDriver();
  DRIVER(cuDeviceGetDefaultMemPool, 11020)(pool, device);
}

void DeviceGetMemPool(cudaMemPool_t* pool, int device) {
  StartDriver();
  DRIVER(cuDeviceGetMemPool, 11020)(pool, device);
}

void DeviceSetMemPool(int device, cudaMemPool_t pool) {
  DRIVER(cuDeviceSetMemPool, 11020)(device, pool);
}

void MemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  StartDriver();
  DRIVER(cuMemPoolCreate, 11020)(pool, As<const CUmemPoolProps>(properties));
}

void MemPoolDestroy(cudaMemPool_t pool) { DRIVER(cuMemPoolDestroy, 11020)(pool); }

void MemPoolTrimTo(cudaMemPool_t pool, size_t keep) { DRIVER(cuMemPoolTrimTo, 11020)(pool, keep); }

void MemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  DRIVER(cuMemPoolSetAttribute, 11020)(pool, static_cast<CUmemPool_attribute>(attribute), value);
}

void MemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  DRIVER(cuMemPoolGetAttribute, 11020)(pool, static_cast<CUmemPool_attribute>(attribute), value);
}

void MemPoolSetAccess(cudaMemPool_t pool, const cudaMemAccessDesc* access, size_t count) {
  DRIVER(cuMemPoolSetAccess, 11020)(pool, As<const CUmemAccessDesc>(access), count);
}

void Memcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  Prepare();
  if (bytes == 0) return;
  switch (kind) {
    case cudaMemcpyHostToDevice:
      return DRIVER(cuMemcpyHtoD, 3020)(Address(to), from, bytes);
    case cudaMemcpyDeviceToHost:
      return DRIVER(cuMemcpyDtoH, 3020)(to, Address(from), bytes);
    case cudaMemcpyDeviceToDevice:
      return DRIVER(cuMemcpyDtoD, 3020)(Address(to), Address(from), bytes);
    default:
      Require(kind <= cudaMemcpyDefault, cudaErrorInvalidMemcpyDirection);
      return DRIVER(cuMemcpy, 4000)(Address(to), Address(from), bytes);
  }
}

void MemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                 cudaStream_t stream) {
  Prepare();
  if (bytes == 0) return;
  switch (kind) {
    case cudaMemcpyHostToDevice:
      return DRIVER(cuMemcpyHtoDAsync, 3020)(Address(to), from, bytes, stream);
    case cudaMemcpyDeviceToHost:
      return DRIVER(cuMemcpyDtoHAsync, 3020)(to, Address(from), bytes, stream);
    case cudaMemcpyDeviceToDevice:
      return DRIVER(cuMemcpyDtoDAsync, 3020)(Address(to), Address(from), bytes, stream);
    default:
      Require(kind <= cudaMemcpyDefault, cudaErrorInvalidMemcpyDirection);
      return DRIVER(cuMemcpyAsync, 4000)(Address(to), Address(from), bytes, stream);
  }
}

void MemcpyPeer(void* to, int to_device, const void* from, int from_device, size_t bytes) {
  Prepare();
  DRIVER(cuMemcpyPeer, 4000)(Address(to), PrimaryContext(to_device), Address(from),
                             PrimaryContext(from_device), bytes);
}

void MemcpyPeerAsync(void* to, int to_device, const void* from, int from_device, size_t bytes,
                     cudaStream_t stream) {
  Prepare();
  DRIVER(cuMemcpyPeerAsync, 4000)(Address(to), PrimaryContext(to_device), Address(from),
                                  PrimaryContext(from_device), bytes, stream);
}

void Memcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
              size_t height, cudaMemcpyKind) {
  Prepare();
  const CUDA_MEMCPY2D copy = Rectangle(to, to_pitch, from, from_pitch, width, height);
  DRIVER(cuMemcpy2DUnaligned, 3020)(&copy);
}

void Memcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                   size_t height, cudaMemcpyKind, cudaStream_t stream) {
  Prepare();
  const CUDA_MEMCPY2D copy = Rectangle(to, to_pitch, from, from_pitch, width, height);
  DRIVER(cuMemcpy2DAsync, 3020)(&copy, stream);
}

void MemcpyBatchAsync(void* const* to, const void* const* from, const size_t* bytes, size_t count,
                      cudaMemcpyAttributes* attributes, size_t* attribute_starts,
                      size_t attribute_count, cudaStream_t stream) {
  Prepare();
  DRIVER(cuMemcpyBatchAsync, 13000)(AsAddress(const_cast<void**>(to)),
                                    AsAddress(const_cast<void**>(from)), const_cast<size_t*>(bytes),
                                    count, As<CUmemcpyAttributes>(attributes), attribute_starts,
                                    attribute_count, stream);
}

void Memset(void* to, int value, size_t bytes) {
  Prepare();
  if (bytes > 0) DRIVER(cuMemsetD8, 3020)(Address(to), value, bytes);
}

void MemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  Prepare();
  if (bytes > 0) DRIVER(cuMemsetD8Async, 3020)(Address(to), value, bytes, stream);
}

void Memset2DAsync(void* to, size_t pitch, int value, size_t width, size_t height,
                   cudaStream_t stream) {
  Prepare();
  DRIVER(cuMemsetD2D8Async, 3020)(Address(to), pitch, value, width, height, stream);
}

void GetSymbolAddress(void** pointer, const void* symbol) {
  *pointer = SymbolPointer(symbol, 0, 0);
}

void MemcpyToSymbol(const void* symbol, const void* from, size_t bytes, size_t offset,
                    cudaMemcpyKind kind) {
  Memcpy(SymbolPointer(symbol, offset, bytes), from, bytes, kind);
}

void MemcpyToSymbolAsync(const void* symbol, const void* from, size_t bytes, size_t offset,
                         cudaMemcpyKind kind, cudaStream_t stream) {
  MemcpyAsync(SymbolPointer(symbol, offset, bytes), from, bytes, kind, stream);
}

void MemcpyFromSymbol(void* to, const void* symbol, size_t bytes, size_t offset,
                      cudaMemcpyKind kind) {
  Memcpy(to, SymbolPointer(symbol, offset, bytes), bytes, kind);
}

}  // namespace api
}  // namespace gpurewind::standin
